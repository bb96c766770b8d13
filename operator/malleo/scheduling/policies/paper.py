"""The elastic policy of Bhosale, Chandrasekar, Kale and Kokkila-Schumacher (SC Workshops 2025).

Running and waiting jobs are served together by falling priority, each with all that fits. A job
whose minimum does not fit shrinks others of its own or a lower priority.
"""

import math
from collections.abc import Mapping

from malleo.scheduling.model.workload import Workload
from malleo.scheduling.placement.node_index import Score
from malleo.scheduling.placement.scores.packing import packing
from malleo.scheduling.policies.free_capacity import FreeCapacity
from malleo.scheduling.policies.interface import ReservationTerms
from malleo.scheduling.queueing.workload_queue import Rank


class Paper:
    admits_first = False

    def __init__(self, guard: ReservationTerms | None = None, score: Score = packing) -> None:
        self.guard = guard
        self.score: Score = score

    def rank(self, workload: Workload) -> Rank:
        return (workload.submitted,)

    def size_before(self, superior: Workload, waiter: Workload, now: float) -> int:
        return superior.demand.maximum

    def divide(self, least: Mapping[Workload, int], supply: FreeCapacity) -> dict[Workload, int]:
        return {}

    def least_growth(self, workload: Workload, now: float, patient: bool) -> int:
        return workload.demand.size_above(workload.target)

    def floor(self, victim: Workload, claimant: Workload, size: int, now: float) -> int:
        gives = size <= claimant.demand.minimum and not victim.just_shrunk
        return victim.demand.minimum if gives else victim.target

    def review_at(self, workload: Workload, now: float) -> float:
        return math.inf
