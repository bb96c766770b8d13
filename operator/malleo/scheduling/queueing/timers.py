"""What the planner remembers between plans: who wants what, and when to look again."""

import heapq
import math
from collections.abc import Hashable
from typing import TYPE_CHECKING

from malleo.scheduling.model.workload import Workload
from malleo.scheduling.queueing.workload_queue import WorkloadQueue

if TYPE_CHECKING:
    from malleo.scheduling.cycle.forecast import Reservation


class Agenda:
    def __init__(self) -> None:
        self.waiting = WorkloadQueue()
        """Those that lack members."""
        self.starving = WorkloadQueue()
        """Those of them that the guard may serve, by age."""
        self.growing = WorkloadQueue()
        """Those that are below their maximum, and past their gap."""
        self.yielding = WorkloadQueue()
        """Those that can be shrunk or evicted."""
        self.running = WorkloadQueue()
        """By when they were expected to end, when that was last asked."""
        self.depleted: set[Workload] = set()
        self.sociable: set[Workload] = set()
        """Those for which another pod's arrival can make room."""
        self.expectant: set[Workload] = set()
        """Those that count on leaving seats."""
        self.guarded: dict[Workload, float] = {}
        """Those that have a reservation, and since when."""
        self.forecasts: dict[Workload, tuple[float, Reservation]] = {}
        """Theirs, and when each was made."""
        self.hopeless: dict[Hashable, float] = {}
        """Groups of the starving for which no room could be held, and when to try again."""
        self.unexplained_since: float | None = None
        self._alarms: dict[str, float] = {}
        self._due: list[tuple[float, str]] = []
        """A heap. Entries that are not in `_alarms` are dead."""

    def drop(self, workload: Workload) -> None:
        for line in (self.waiting, self.starving, self.growing, self.yielding, self.running):
            line.drop(workload)
        for group in (self.depleted, self.sociable, self.expectant):
            group.discard(workload)
        self.guarded.pop(workload, None)
        self.forecasts.pop(workload, None)
        self._alarms.pop(workload.uid, None)

    def file_running(self, workload: Workload, now: float) -> None:
        self.running.file(workload, (now + workload.progress.remaining(workload.estimate, now),))

    def set_alarm(self, workload: Workload, when: float) -> None:
        """Of two alarms, the earlier stands."""
        if when < self._alarms.get(workload.uid, math.inf):
            self._alarms[workload.uid] = when
            heapq.heappush(self._due, (when, workload.uid))
        if len(self._due) > 2 * len(self._alarms) + 64:
            self._due = sorted((when, uid) for uid, when in self._alarms.items())

    def next_alarm(self) -> float:
        while self._due and self._alarms.get(self._due[0][1]) != self._due[0][0]:
            heapq.heappop(self._due)
        return self._due[0][0] if self._due else math.inf

    def take_alarms(self, now: float) -> list[str]:
        uids = []
        while self.next_alarm() <= now:
            uids.append(heapq.heappop(self._due)[1])
            del self._alarms[uids[-1]]
        return uids
