"""What one pass over a workload writes down: conditions, Events, and when to look again."""

from collections.abc import Callable
from datetime import UTC, datetime

from malleo.api.workload import Standing, WorkloadStatus
from malleo.scheduling.model.workload import PendingReason, Reason
from malleo.scheduling.placement.topology import Topology
from malleo.scheduling.state.cluster import Cluster

LONGEST_PAUSE = 360

# The first pause before another try.
AFTER_LOSS = 0.25
AFTER_REFUSAL = 2
AFTER_STALL = 15

RECHECK_SECONDS = 2
LEAVING_SECONDS = 30
"""How soon the pod of a released seat is expected to be terminating."""


class Record:
    def __init__(
        self, status: WorkloadStatus, now: float, event: Callable[[str, str, bool], None]
    ) -> None:
        self.now = now
        self.time = datetime.fromtimestamp(now, UTC)
        self.again_at: float | None = None
        self._status = status
        self._event = event

    def condition(self, kind: str, holds: bool, reason: str, message: str) -> None:
        self._status.set_condition(kind, holds, reason, message, self.time)
        if kind == "Admitted":
            self._status.standing = None

    def since(self, kind: str) -> datetime:
        """When the condition last changed, rounded up: it is stored in whole seconds."""
        condition = self._status.condition(kind)
        stored = condition.last_transition_time if condition else self.time
        return datetime.fromtimestamp(stored.timestamp() + 1, UTC)

    def mind_topology(self, topology: Topology | None, cluster: Cluster) -> None:
        if topology and not topology.is_known(cluster):
            message = f"no node has the label {topology.key}, so topology.preferred has no effect"
            self.event("UnknownTopology", message, warning=True)

    def event(self, reason: str, message: str, warning: bool = False) -> None:
        self._event(reason, message, warning)

    def wait(self, wait: PendingReason | None) -> None:
        if wait is not None:
            before = self._status.condition("Admitted")
            self.condition("Admitted", False, wait.reason, wait.message)
            if wait.rank is not None:
                self._status.standing = Standing(
                    rank=list(wait.rank), reserved=wait.reserved, fitting=wait.fitting
                )
            if before is None or before.reason != wait.reason:
                self.event(wait.reason, wait.message, is_warning(wait))

    @property
    def was_owed_room(self) -> bool:
        """Room that the last operator was freeing for it is still its own."""
        admitted = self._status.condition("Admitted")
        return admitted is not None and admitted.reason == Reason.WAITING_FOR_ROOM

    def queue(self, name: str, trouble: PendingReason | None) -> None:
        """A workload that runs outlives its Queue, so that has a condition of its own."""
        self._status.queue = name or None
        if trouble:
            self.condition("InQueue", False, trouble.reason, trouble.message)
        elif self._status.condition("InQueue"):
            self.condition(
                "InQueue", True, "Found", f"in the Queue {name}" if name else "needs none"
            )

    def passed(self, start: datetime | float | None, seconds: float = 0) -> bool:
        """Whether that long has gone by since `start`. If not, there is another pass then."""
        if start is None:
            return True
        deadline = (start.timestamp() if isinstance(start, datetime) else start) + seconds
        if self.now < deadline:
            self.again_at = min(deadline, self.again_at or deadline)
        return self.now >= deadline

    def back_off(self, first: float, times: int) -> float:
        """Sets the time of the next try, twice as far off as the last."""
        pause: float = min(first * 2 ** min(times - 1, 20), LONGEST_PAUSE)
        self._status.retry_time = datetime.fromtimestamp(self.now + pause, UTC)
        return pause

    def setback(self, first: float) -> float:
        self._status.setbacks += 1
        return self.back_off(first, self._status.setbacks)


def is_warning(wait: PendingReason) -> bool:
    return wait.reason not in (Reason.WAITING_FOR_ROOM, Reason.SUSPENDED)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def workers(count: int) -> str:
    return counted(count, "worker")
