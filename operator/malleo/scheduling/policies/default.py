"""Starts as many jobs as it can, and gives further workers to those that gain the most by them.

A worker is worth more to a job that is urgent, that is small, and that has few. It knows no job's
run time or speed-up curve, only estimates and what past rescales took.
"""

import heapq
import math
from collections.abc import Mapping

from malleo.scheduling.model.devices import GPU, WHOLE, WHOLE_GPU
from malleo.scheduling.model.progress import LEAST_UNKNOWN_SECONDS, SCALING, pace
from malleo.scheduling.model.workload import Workload, WorkloadSpec
from malleo.scheduling.placement.node_index import Score
from malleo.scheduling.placement.scores.weighted import blend
from malleo.scheduling.policies.free_capacity import FreeCapacity
from malleo.scheduling.policies.interface import ReservationTerms
from malleo.scheduling.queueing.workload_queue import Rank

PRECEDENCE = 2.0
ADVANTAGE = 4.0
"""Workers move between running jobs only where they are worth this many times more."""
LARGE_GROWTH = 1.7
"""A rescale opens a gap, in which no better chance can be taken. This much is worth that."""
PAYBACK = 2.0
"""A rescale must save this many times what it costs."""
UNMEASURED_RESCALE_SECONDS = 5.0


class Default:
    admits_first = True

    def __init__(self, starvation_seconds: float = 300, score: Score | None = None) -> None:
        self._starvation_seconds = starvation_seconds
        self.guard: ReservationTerms | None = ReservationTerms(starvation_seconds)
        self.score: Score = score or blend({})

    def rank(self, workload: Workload) -> Rank:
        demand = workload.demand
        if workload.target:
            return -_worth(demand, workload.target), workload.submitted
        seconds = LEAST_UNKNOWN_SECONDS if workload.estimate is None else workload.estimate
        return seconds * _bulk(demand), workload.submitted

    def size_before(self, superior: Workload, waiter: Workload, now: float) -> int:
        """Urgent work that is small doubles before much less pressing work starts."""
        ours, theirs = (_urgency(w.demand) / _bulk(w.demand) for w in (superior, waiter))
        is_fresh = now - waiter.submitted < self._starvation_seconds
        return superior.target * (2 if is_fresh and ours >= PRECEDENCE * theirs else 1)

    def divide(self, least: Mapping[Workload, int], supply: FreeCapacity) -> dict[Workload, int]:
        """A job whose part is not worth a rescale drops out, and the others divide again."""
        rivals = list(least)
        while True:
            supply.reset()
            sizes = _fill_evenly(rivals, supply)
            if not (short := [rival for rival, size in sizes.items() if size < least[rival]]):
                return sizes
            rivals.remove(short[-1])

    def least_growth(self, workload: Workload, now: float, patient: bool) -> int:
        demand, size = workload.demand, workload.target
        left = workload.progress.remaining(demand.estimate, now)
        least = _size_to_save(PAYBACK * _cost(workload), size, left)
        if patient:
            despite_gap = _size_to_save(PAYBACK * demand.gap, size, left)
            least = max(least, min(despite_gap, LARGE_GROWTH * size, demand.maximum))
        if least > demand.maximum:
            return demand.maximum + 1
        return demand.size_above(max(size, math.ceil(least) - 1))

    def floor(self, victim: Workload, claimant: Workload, size: int, now: float) -> int:
        theirs, demand = victim.demand, claimant.demand
        if 0 < round(self.review_at(victim, now) - now, 3) <= PAYBACK * _cost(victim):
            return victim.target  # it is about to end
        if size <= demand.minimum:
            return theirs.minimum
        if claimant.target and size < self.least_growth(claimant, now, patient=True):
            return victim.target
        left = claimant.progress.remaining(demand.estimate, now)
        saved = left * (1 - pace(claimant.target or demand.minimum, size))
        if saved < PAYBACK * (_cost(victim) + _cost(claimant) * bool(claimant.target)):
            return victim.target
        return math.ceil(ADVANTAGE * _worth(theirs, 1) / _worth(demand, size))

    def review_at(self, workload: Workload, now: float) -> float:
        """When its owner's estimate runs out."""
        if workload.demand.estimate is None or workload.target <= workload.demand.minimum:
            return math.inf
        return now + workload.progress.left_of(workload.demand.estimate, now)


def _bulk(demand: WorkloadSpec) -> float:
    """Its minimum, in GPUs if it has any and else in cores."""
    requests = demand.worker.footprint.requests
    gpus = requests.get(WHOLE_GPU, 0) + requests.get(GPU, 0) / WHOLE
    return demand.minimum * (gpus or requests.get("cpu", 1000) / 1000)


def _urgency(demand: WorkloadSpec) -> float:
    """Its priority, bent so as to stay above 0."""
    return demand.priority if demand.priority >= 1 else 1 / (2 - demand.priority)


def _worth(demand: WorkloadSpec, size: int) -> float:
    """Of one more worker, for each core or GPU in it. It falls as 1 / size."""
    bulk = _bulk(demand)
    return _urgency(demand) / (bulk**2 * size * bulk / demand.minimum)


def _cost(workload: Workload) -> float:
    measured = workload.progress.rescale_seconds
    return UNMEASURED_RESCALE_SECONDS if measured is None else measured


def _size_to_save(seconds: float, size: int, left: float) -> float:
    return size / (1 - seconds / left) ** (1 / SCALING) if seconds < left else math.inf


def _fill_evenly(rivals: list[Workload], supply: FreeCapacity) -> dict[Workload, int]:
    """Each next step goes to the job that it is worth the most to."""
    sizes: dict[Workload, int] = {}
    heap = [(-_worth(w.demand, w.target), position) for position, w in enumerate(rivals)]
    heapq.heapify(heap)
    while heap:
        _, position = heapq.heappop(heap)
        workload = rivals[position]
        demand, size = workload.demand, sizes.get(workload, workload.target)
        if supply.take(demand.worker, (larger := demand.size_above(size)) - size):
            sizes[workload] = larger
            if larger < demand.maximum:
                heapq.heappush(heap, (-_worth(demand, larger), position))
    return {workload: sizes[workload] for workload in rivals if workload in sizes}
