"""What a policy decides. It can only choose: `plan` enforces the rules, whatever it answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from malleo.scheduling.model.workload import Workload
from malleo.scheduling.placement.node_index import Score
from malleo.scheduling.policies.free_capacity import FreeCapacity
from malleo.scheduling.queueing.workload_queue import Rank


@dataclass(frozen=True, slots=True)
class ReservationTerms:
    patience: float
    """How long a workload waits before room is held for it."""
    allowance: float = 0.1
    """The part of the cluster that may be held idle in the long run, at full load."""
    most: int = 4
    """Reservations at one time."""
    eager: bool = False
    """Whether to forecast even if nobody here could pass, as other controllers' work could."""


class Policy(Protocol):
    score: Score
    guard: ReservationTerms | None
    admits_first: bool
    """Whether every waiting workload is offered its minimum before any job is given more."""

    def rank(self, workload: Workload) -> Rank:
        """The lowest is served first and gives way last. It holds until the workload changes."""

    def size_before(self, superior: Workload, waiter: Workload, now: float) -> int:
        """Where it admits first: the size that a job at its minimum may still have before that."""

    def divide(self, least: Mapping[Workload, int], supply: FreeCapacity) -> dict[Workload, int]:
        """Sizes for jobs that compete for free room, given the least that each would grow to.
        What remains goes to them in order."""

    def least_growth(self, workload: Workload, now: float, patient: bool) -> int:
        """The smallest size that is worth a rescale. Above its maximum, none is.

        While it is `patient`, more room may yet come, which a new gap would keep it from taking.
        """

    def floor(self, victim: Workload, claimant: Workload, size: int, now: float) -> int:
        """The least that the victim is shrunk to, so that one of its queue can have that size."""

    def review_at(self, workload: Workload, now: float) -> float:
        """When the passing of time alone may change the answers about it."""
