"""The planner alone, on a full cluster with a long line, at two sizes."""

import gc
import random
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import count
from statistics import median, quantiles

from benchmarks.verdicts import Verdicts
from malleo.controllers.operator import GC_THRESHOLD
from malleo.scheduling.cycle.plan import plan
from malleo.scheduling.model.pods import PodInfo, PodTemplateInfo
from malleo.scheduling.model.workload import Workload, WorkloadSpec
from malleo.scheduling.policies.default import Default
from malleo.scheduling.state.cluster import Node
from malleo.scheduling.state.ledger import Ledger

EVENTS = 2000
EVENT_SECONDS = 0.05
PODS_PER_NODE, WAITING_PER_NODE = 20, 2
SIZES = (1, 2, 4, 8, 16, 32)
GIB = 2**30


@dataclass(frozen=True)
class Figures:
    pods: int
    load: float
    full_plan: float
    median: float
    p99: float
    memory: float


class Scene:
    """Jobs have four shapes, six sizes and three priorities, and a third are elastic."""

    def __init__(self, nodes: int) -> None:
        self.ledger, self.policy, self.random = Ledger(), Default(), random.Random(0)
        self.now, self.numbers = 0.0, count()
        self.running: list[Workload] = []
        self.again_at: float | None = None
        room = {"cpu": 1500 * PODS_PER_NODE, "memory": 128 * GIB, "pods": 110}
        for number in range(nodes):
            self.ledger.set_node(Node(f"node-{number}", room))

    def submit(self) -> None:
        pick, name = self.random.choice, f"job-{next(self.numbers)}"
        requests = {"cpu": pick([1000, 2000]), "memory": pick([2, 4]) * GIB, "pods": 1}
        size, elastic = pick(SIZES), pick([False, False, True])
        demand = WorkloadSpec(
            PodTemplateInfo(PodInfo("default", requests, {"job": name}, charges=requests)),
            sizes=range(size, size * (1 + elastic) + 1),
            priority=pick([0, 0, 0, 1, 2]),
            elastic=elastic,
            gap=60,
            estimate=pick([None, self.random.uniform(60, 36000)]),
        )
        self.ledger.submit(Workload(name, name, self.now, demand))

    def end_one(self) -> None:
        job = self.running.pop(self.random.randrange(len(self.running)))
        self.ledger.learn(job, self.now)
        self.ledger.withdraw(job, None)

    def plan(self) -> float:
        """Carries out what is decided, and returns the seconds that deciding took."""
        began = time.process_time()
        decided = plan(self.ledger, self.now, self.policy)
        seconds, self.again_at = time.process_time() - began, decided.again_at
        for job, before in decided.changed.items():
            self.running += [job] * (not before)
            for member in range(job.target, before):
                self.ledger.release(job, member, None)
            self.ledger.settle(job, self.now)
        return seconds

    def settle(self) -> float:
        seconds = self.plan()
        while self.ledger.needs_plan:
            seconds += self.plan()
        return seconds


def measure(nodes: int) -> Figures:
    gc.set_threshold(GC_THRESHOLD)
    before, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    scene = Scene(nodes)
    for _ in range(nodes * PODS_PER_NODE * len(SIZES) // sum(SIZES) + nodes * WAITING_PER_NODE):
        scene.submit()
    scene.settle()
    load = time.process_time() - began
    scene.now = 1000  # all gaps have ended, and all who wait are starving
    scene.settle()
    gc.freeze()  # as the operator does once it has learned the cluster
    scene.ledger.changed.update(scene.ledger.agenda.waiting)
    scene.ledger.room_changed = True
    full_plan, times = scene.plan(), []
    for number in range(EVENTS):
        scene.now += EVENT_SECONDS
        (scene.submit if number % 2 else scene.end_one)()
        times.append(scene.settle())
    memory = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    p99 = quantiles(times, n=100)[-1]
    return Figures(len(scene.ledger.cluster.seats), load, full_plan, median(times), p99, memory)


def main() -> int:
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        small, large = pool.map(measure, (500, 5000))
    for nodes, f in ((500, small), (5000, large)):
        print(
            f"{nodes:,} nodes, {f.pods:,} pods: placed in {f.load:.1f} s, {f.memory:.0f} MiB; full "
            f"plan {f.full_plan:.3f} s; event {1000 * f.median:.1f} ms, p99 {1000 * f.p99:.1f} ms"
        )
    verdicts = Verdicts()
    verdicts.at_most("One event, p99 in ms", 1000 * large.p99, 20, ".1f")
    verdicts.at_most("A full plan, in seconds", large.full_plan, 1, ".2f")
    verdicts.at_most("Ten times the size: time to place all", large.load / small.load, 12, ".1f")
    verdicts.at_most("Ten times the size: memory", large.memory / small.memory, 12, ".1f")
    return 1 if verdicts.missed else 0


if __name__ == "__main__":
    sys.exit(main())
