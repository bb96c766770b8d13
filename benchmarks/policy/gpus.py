"""GPU packing on the Alibaba lists, audited by an account that shares no code with the planner."""

import random
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean

from benchmarks.verdicts import Verdicts
from malleo.scheduling.model.devices import HOLDER
from malleo.scheduling.model.nodes import Allocation
from malleo.simulation.contenders import contenders
from malleo.simulation.packing import Machine, Pod, arrivals, gpu_capacity, pack
from malleo.simulation.traces import alibaba
from malleo.simulation.traces.lines import read_lines

SEEDS = 10


class Books:
    def __init__(self, machine: Machine) -> None:
        self.cpu, self.memory, self.whole = machine.cpu, machine.memory, len(machine.gpus)
        self.shared: Counter[str] = Counter()

    def fits(self, pod: Pod) -> bool:
        asks = pod.shape.pod.requests
        memory_left = self.memory - asks.get("memory", 0)
        if asks.get("cpu", 0) > self.cpu or memory_left < 0:
            return False
        if not 0 < pod.gpu < 1000:
            return pod.gpu <= 1000 * self.whole
        joins = any(used + pod.gpu <= 1000 for used in self.shared.values())
        return joins or (self.whole > 0 and memory_left >= HOLDER["memory"])

    def enter(self, pod: Pod, device: str | None) -> bool:
        """Says whether there was room."""
        self.cpu -= pod.shape.pod.requests.get("cpu", 0)
        self.memory -= pod.shape.pod.requests.get("memory", 0)
        self.whole -= pod.gpu // 1000
        if device:
            self.whole -= device not in self.shared
            self.memory -= HOLDER["memory"] * (device not in self.shared)
            self.shared[device] += pod.gpu
        return min(self.cpu, self.memory, self.whole) >= 0 and self.shared[device or ""] <= 1000


def mistakes(outcomes: Iterable[tuple[Pod, Allocation | None]], machines: Sequence[Machine]) -> int:
    """Pods that were dropped though they fitted, or placed though they did not."""
    books, count = {machine.name: Books(machine) for machine in machines}, 0
    for pod, allocation in outcomes:
        if allocation and allocation.node:
            count += not books[allocation.node].enter(pod, allocation.device)
        else:
            count += any(book.fits(pod) for book in books.values())
    return count


def alibaba_packing(verdicts: Verdicts, pod_list: Path, node_list: Path) -> None:
    pods, machines = (
        alibaba.read_pods(read_lines(pod_list)),
        alibaba.read_nodes(read_lines(node_list)),
    )
    capacity = gpu_capacity(machines)
    print(f"\nAlibaba at a fill of 1.3, {SEEDS} seeds")
    means, seconds, wrong = {}, [], 0
    for policy in ("paper", "default"):
        allocations = []
        for seed in range(SEEDS):
            coming, began = arrivals(pods, capacity, 1.3, random.Random(seed)), time.process_time()
            outcomes = list(pack(coming, machines, contenders()[policy].policy))
            seconds.append(time.process_time() - began)
            allocations.append(
                sum(pod.gpu for pod, allocation in outcomes if allocation) / capacity
            )
            wrong += mistakes(outcomes, machines)
        means[policy] = fmean(allocations)
        spread = f"{min(allocations):.2%} to {max(allocations):.2%}"
        print(f"      {policy:<8} {means[policy]:.2%} ({spread})", flush=True)
    verdicts.at_least("GPU allocation under default", means["default"], 0.958, ".4f")
    verdicts.at_most("Pods dropped though they fit, or placed without room", wrong, 0, "d")
    verdicts.at_most("The slowest run, in seconds", max(seconds), 20, ".1f")
