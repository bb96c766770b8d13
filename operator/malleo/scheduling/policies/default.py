"""Starts as many jobs as it can, and gives further workers to the jobs that gain the most by them.

A worker is worth more to a job that is urgent, that is small, and that has few workers. The policy
knows no job's run time or speed-up curve, only estimates and how long past rescales took.
"""

import heapq
import math
from collections.abc import Mapping
from dataclasses import dataclass

from malleo.scheduling.model.podsets import WorkloadSpec
from malleo.scheduling.model.progress import SCALING, UNKNOWN_SECONDS, speedup
from malleo.scheduling.model.workload import Workload
from malleo.scheduling.placement.node_index import Score
from malleo.scheduling.placement.scores.weighted import weighted
from malleo.scheduling.policies.free_capacity import FreeCapacity
from malleo.scheduling.policies.interface import ReservationTerms


@dataclass(frozen=True, slots=True)
class Tuning:
    precedence: float = 2
    """A job with this many times the priority per core doubles before the other one starts."""
    advantage: float = 4
    """Workers move between running jobs only where they are worth this many times more."""
    large_growth: float = 1.7
    """Growing by this factor is worth a cooldown, during which no better chance can be taken."""
    payback: float = 2
    """A rescale must save this many times what it costs."""
    rescale_seconds: float = 5
    """What a rescale is taken to cost until one has been measured."""


class Default:
    admits_first = True
    merges_shrinks = True

    def __init__(
        self,
        starvation_seconds: float = 300,
        score: Score | None = None,
        tuning: Tuning | None = None,
    ) -> None:
        self.reservations: ReservationTerms | None = ReservationTerms(starvation_seconds)
        self.score: Score = score or weighted({})
        self._starvation_seconds = starvation_seconds
        self._tuning = tuning or Tuning()

    def rank(self, workload: Workload) -> tuple[float, ...]:
        if workload.size:
            return -_marginal_utility(workload.spec, workload.size), workload.submitted
        seconds = UNKNOWN_SECONDS if workload.estimate is None else workload.estimate
        return seconds * workload.spec.minimum_units, workload.submitted

    def size_before(self, running: Workload, pending: Workload, now: float) -> int:
        if now - pending.submitted >= self._starvation_seconds:
            return running.size
        ours, theirs = (
            _urgency(each.spec) / each.spec.minimum_units for each in (running, pending)
        )
        return running.size * (2 if ours >= self._tuning.precedence * theirs else 1)

    def divide(self, least: Mapping[Workload, int], free: FreeCapacity) -> dict[Workload, int]:
        """A job whose part is not worth a rescale drops out, and the others divide again."""
        rivals = list(least)
        while True:
            free.reset()
            sizes = _fill_by_utility(rivals, free)
            if not (short := [rival for rival, size in sizes.items() if size < least[rival]]):
                return sizes
            rivals.remove(short[-1])

    def least_growth(self, workload: Workload, now: float, patient: bool) -> int:
        spec, size, tuning = workload.spec, workload.size, self._tuning
        left = workload.progress_at(now).remaining(spec.estimate, now)
        least = _size_to_save(tuning.payback * self._cost(workload), size, left)
        if patient:
            despite_cooldown = _size_to_save(tuning.payback * spec.cooldown, size, left)
            least = max(least, min(despite_cooldown, tuning.large_growth * size, spec.maximum))
        if least > spec.maximum:
            return spec.maximum + 1
        return spec.size_above(max(size, math.ceil(least) - 1))

    def floor(self, victim: Workload, preemptor: Workload, size: int, now: float) -> int:
        spec, payback = preemptor.spec, self._tuning.payback
        if 0 < round(self.review_at(victim, now) - now, 3) <= payback * self._cost(victim):
            return victim.size  # the victim is about to end anyway
        if size <= spec.minimum:
            return victim.spec.minimum
        if preemptor.size and size < self.least_growth(preemptor, now, patient=True):
            return victim.size
        left = preemptor.progress_at(now).remaining(spec.estimate, now)
        saved = left * (1 - speedup(preemptor.size or spec.minimum, size))
        if saved < payback * (self._cost(victim) + self._cost(preemptor) * bool(preemptor.size)):
            return victim.size
        ratio = self._tuning.advantage * _marginal_utility(victim.spec, 1)
        return math.ceil(ratio / _marginal_utility(spec, size))

    def review_at(self, workload: Workload, now: float) -> float:
        """When the owner's estimate runs out, and the workload is no longer about to end."""
        if workload.spec.estimate is None or workload.size <= workload.spec.minimum:
            return math.inf
        return now + workload.progress_at(now).left_of(workload.spec.estimate, now)

    def _cost(self, workload: Workload) -> float:
        measured = workload.rescale_seconds
        return self._tuning.rescale_seconds if measured is None else measured


def _urgency(spec: WorkloadSpec) -> float:
    """The priority, mapped to a positive number in the same order."""
    return spec.priority if spec.priority >= 1 else 1 / (2 - spec.priority)


def _marginal_utility(spec: WorkloadSpec, size: int) -> float:
    """What one more worker is worth, for each core or GPU in it. It falls as 1 / size."""
    units = spec.minimum_units
    return _urgency(spec) / (units**2 * size * units / spec.minimum)


def _size_to_save(seconds: float, size: int, left: float) -> float:
    return size / (1 - seconds / left) ** (1 / SCALING) if seconds < left else math.inf


def _fill_by_utility(rivals: list[Workload], free: FreeCapacity) -> dict[Workload, int]:
    """Each next step in size goes to the job that it is worth the most to."""
    sizes: dict[Workload, int] = {}
    heap = [(-_marginal_utility(w.spec, w.size), position) for position, w in enumerate(rivals)]
    heapq.heapify(heap)
    while heap:
        _, position = heapq.heappop(heap)
        workload = rivals[position]
        spec, size = workload.spec, sizes.get(workload, workload.size)
        if free.take(spec.scalable, (larger := spec.size_above(size)) - size):
            sizes[workload] = larger
            if larger < spec.maximum:
                heapq.heappush(heap, (-_marginal_utility(spec, larger), position))
    return {workload: sizes[workload] for workload in rivals if workload in sizes}
