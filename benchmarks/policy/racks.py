"""The KTH log on five racks of 20 slots, with each job a gang of one-slot pods."""

from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from statistics import fmean

from benchmarks.verdicts import Verdicts
from malleo.scheduling.model.nodes import Node
from malleo.scheduling.model.podsets import Topology, WorkloadSpec
from malleo.simulation.contenders import contenders
from malleo.simulation.jobs import Job, Trace
from malleo.simulation.replay import CORE, Active, Replay, workers
from malleo.simulation.traces import formats

RACKS, SLOTS = 5, 20
MODES = ("off", "preferred", "required")


class OnRacks(Replay):
    def __init__(self, trace: Trace, mode: str) -> None:
        super().__init__(trace, contenders()["default"], None)
        self.mode = mode
        self.free = Counter({node.name: SLOTS for node in self.nodes()})
        self.spans: list[tuple[int, int]] = []
        """For each gang of two or more, its racks and the fewest that the free slots allowed."""

    def nodes(self) -> list[Node]:
        return [Node(str(n), {"cpu": SLOTS * CORE}, {"rack": str(n)}) for n in range(RACKS)]

    def spec(self, job: Job) -> WorkloadSpec:
        topology = Topology("rack", required=self.mode == "required" and job.slots <= SLOTS)
        gang = replace(super().spec(job), pod_sets=workers(1, job.slots))
        return gang if self.mode == "off" else replace(gang, topology=topology)

    def resize(self, active: Active, before: int) -> None:
        taken = Counter(allocation.node for allocation in active.workload.allocations.values())
        totals = accumulate(sorted(self.free.values(), reverse=True))
        if active.slots > 1:
            self.spans.append((len(taken), 1 + sum(total < active.slots for total in totals)))
        self.free.subtract(taken)
        super().resize(active, before)

    def finish(self, active: Active) -> None:
        self.free.update(allocation.node for allocation in active.workload.allocations.values())
        super().finish(active)


def measure(path: Path, mode: str) -> tuple[float, float, int]:
    trace = formats.read([path])
    assert isinstance(trace, Trace)
    replay = OnRacks(trace, mode)
    wait = fmean(run.wait for run in replay.run())
    return wait, fmean(n for n, _ in replay.spans), sum(n > least for n, least in replay.spans)


def compare(verdicts: Verdicts, path: Path) -> None:
    with ProcessPoolExecutor() as pool:
        found = dict(zip(MODES, pool.map(partial(measure, path), MODES), strict=True))
    print(
        "\nKTH on racks: mean wait, racks per gang, gangs on more racks than the free slots forced"
    )
    for mode, figures in found.items():
        print("      {:<10} {:7,.0f} s {:6.2f} {:6,}".format(mode, *figures))
    verdicts.at_most("With preferred, gangs on needless racks", found["preferred"][2], 0, "d")
    verdicts.at_most("With preferred, mean wait", found["preferred"][0] / found["off"][0], 1.05)
