"""When a terminating pod is expected to be gone, and which pods ask for too long a grace period."""

from dataclasses import dataclass

from malleo.api.objects import Json, timestamp
from malleo.controllers.cache.indexes import Index, Subscriptions

OVERDUE_SECONDS = 30
"""How long after its grace period a terminating pod is still expected to go."""


@dataclass(frozen=True, slots=True)
class SlowPod:
    name: str
    due: float
    """From this time on, a Queue's guarantee need not wait for the pod."""


class TerminatingPods:
    def __init__(self, subscriptions: Subscriptions, longest_grace: float) -> None:
        self.slow = Index[str, SlowPod](subscriptions)
        """Malleo's pods with a grace period beyond the longest, by namespace."""
        self._longest_grace = longest_grace

    def see(self, meta: Json, placed_by_malleo: bool, now: float) -> float | None:
        """Returns the time after which the planner stops expecting the pod's capacity back."""
        if "deletionTimestamp" not in meta:
            return None
        deadline = timestamp(meta["deletionTimestamp"])
        if (grace := meta.get("deletionGracePeriodSeconds", 0)) <= self._longest_grace:
            self.slow.remove(meta["uid"])
            return deadline + OVERDUE_SECONDS
        if known := self.slow.get(meta["uid"]):
            return known.due + OVERDUE_SECONDS
        began = deadline - grace
        if not timestamp(meta["creationTimestamp"]) <= began <= now:
            began = now  # The grace period is so long that the server's sum has overflowed.
        due: float = began + self._longest_grace
        if placed_by_malleo:
            self.slow.put(meta["uid"], SlowPod(meta["name"], due), meta["namespace"])
        return due + OVERDUE_SECONDS
