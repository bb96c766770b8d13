"""When each workload has to be looked at again, although nothing has changed."""

import heapq
import math

from malleo.scheduling.model.workload import Workload


class Timers:
    def __init__(self) -> None:
        self._due: dict[str, tuple[float, Workload]] = {}
        self._heap: list[tuple[float, str]] = []
        """Entries that disagree with `_due` were cancelled."""

    def set(self, workload: Workload, when: float) -> None:
        """Of two timers for one workload, the earlier counts."""
        if when < self._when(workload.uid):
            self._due[workload.uid] = when, workload
            heapq.heappush(self._heap, (when, workload.uid))
        if len(self._heap) > 2 * len(self._due) + 64:
            self._heap = sorted((when, uid) for uid, (when, _) in self._due.items())

    def cancel(self, workload: Workload) -> None:
        self._due.pop(workload.uid, None)

    def next_due(self) -> float:
        while self._heap and self._when(self._heap[0][1]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else math.inf

    def pop_due(self, now: float) -> list[Workload]:
        workloads = []
        while self.next_due() <= now:
            workloads.append(self._due.pop(heapq.heappop(self._heap)[1])[1])
        return workloads

    def _when(self, uid: str) -> float:
        return self._due[uid][0] if uid in self._due else math.inf
