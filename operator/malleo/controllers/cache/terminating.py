"""When a terminating pod is expected to be gone, and which ones have asked for too long."""

from dataclasses import dataclass

from malleo.api.objects import Json
from malleo.controllers.cache.indexes import PodIndex
from malleo.controllers.translate.pods import timestamp

OVERDUE_SECONDS = 30
"""How long after its grace period a terminating pod is still expected to go."""


@dataclass(frozen=True, slots=True)
class SlowPod:
    name: str
    due: float
    """From when a guarantee need not wait for it."""


class Terminating:
    def __init__(self, longest_grace: float) -> None:
        self.slow = PodIndex[str, SlowPod]()
        """Malleo's pods with a grace period beyond the longest, by namespace."""
        self._longest_grace = longest_grace

    def see(self, meta: Json, placed_by_malleo: bool, now: float) -> float | None:
        """Returns the time after which the planner no longer counts on its room."""
        if "deletionTimestamp" not in meta:
            return None
        deadline = timestamp(meta["deletionTimestamp"])
        if (grace := meta.get("deletionGracePeriodSeconds", 0)) <= self._longest_grace:
            self.slow.remove(meta["uid"])
            return deadline + OVERDUE_SECONDS
        if known := self.slow.of(meta["namespace"]).get(meta["uid"]):
            return known.due + OVERDUE_SECONDS
        began = deadline - grace
        if not timestamp(meta["creationTimestamp"]) <= began <= now:  # the server's sum overflowed
            began = now
        due: float = began + self._longest_grace
        if placed_by_malleo:
            self.slow.put(meta["namespace"], meta["uid"], SlowPod(meta["name"], due))
        return due + OVERDUE_SECONDS
