"""The GPU packing experiment of Weng and others (USENIX ATC 2023): pods come, and none leaves."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from malleo.scheduling.cycle.plan import DECIDING, Planner
from malleo.scheduling.model.devices import WHOLE, WHOLE_GPU, Device
from malleo.scheduling.model.nodes import Allocation, Node
from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.model.podsets import PodSet, WorkloadSpec
from malleo.scheduling.model.selectors import Labels
from malleo.scheduling.model.workload import Workload
from malleo.scheduling.policies.interface import Policy
from malleo.scheduling.state.gpu_demand import GpuPodSize
from malleo.scheduling.state.ledger import Ledger
from malleo.simulation.jobs import BadInput

PODS_PER_NODE = 1000
MOST_ARRIVALS = 2_000_000


@dataclass(frozen=True, slots=True)
class Pod:
    name: str
    shape: PodTemplateInfo

    @property
    def gpu(self) -> int:
        return GpuPodSize.of(self.shape.pod.requests).gpu


@dataclass(frozen=True, slots=True)
class Machine:
    name: str
    cpu: int
    memory: int
    gpus: tuple[Device, ...]
    labels: Labels


def gpu_capacity(machines: Iterable[Machine]) -> int:
    return WHOLE * sum(len(machine.gpus) for machine in machines)


def arrivals(
    pods: Sequence[Pod], capacity: int, fill: float | None, rng: random.Random
) -> list[Pod]:
    """The pods shuffled, then random repeats, until they ask for that part of the capacity."""
    if not capacity:
        raise BadInput("the node list has no GPU")
    if not any(pod.gpu for pod in pods):
        raise BadInput("the pod list has no pod that asks for a GPU")
    shuffled = rng.sample(pods, len(pods))
    if fill is None:
        return shuffled
    chosen: list[Pod] = []
    asked = 0
    while asked < fill * capacity:
        if len(chosen) == MOST_ARRIVALS:
            raise BadInput(f"--fill {fill:g} takes more than {MOST_ARRIVALS:,} pods")
        chosen.append(shuffled[len(chosen)] if len(chosen) < len(pods) else rng.choice(pods))
        asked += chosen[-1].gpu
    return chosen


def pack(
    pods: Iterable[Pod], machines: Iterable[Machine], policy: Policy
) -> Iterator[tuple[Pod, Allocation | None]]:
    """On nodes with a device plugin. A pod that does not fit is dropped."""
    ledger = Ledger()
    planner = Planner(ledger, policy, DECIDING)
    for machine in machines:
        allocatable = {"cpu": machine.cpu, "memory": machine.memory, "pods": PODS_PER_NODE}
        allocatable |= {WHOLE_GPU: len(machine.gpus)} if machine.gpus else {}
        ledger.set_gpus(machine.name, machine.gpus)
        ledger.set_node(Node(machine.name, allocatable, machine.labels))
    for number, pod in enumerate(pods):
        spec = WorkloadSpec((PodSet("pod", pod.shape, (1,)),), elastic=False)
        workload = Workload(str(number), pod.name, 0, spec)
        ledger.submit(workload)
        for error in planner.plan(0).faults.values():
            raise error
        yield pod, next(iter(workload.allocations.values()), None)
        if not workload.size:
            ledger.withdraw(workload, None)
