"""Workloads that are kept in order between plans, with those that are alike side by side.

What is refused to one of a group is refused to all, so a plan costs by the group and not by the
workload.
"""

import heapq
from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

from malleo.scheduling.model.workload import Workload

Rank = tuple[float, ...]


class Entry(NamedTuple):
    rank: Rank
    name: str
    uid: str
    workload: Workload


Group = list[Entry]


class WorkloadQueue:
    def __init__(self) -> None:
        self.levels: dict[int, dict[Hashable, Group]] = {}
        """By priority. A group's members are also of one queue."""
        self._filed: dict[Workload, tuple[int, Hashable, Entry]] = {}

    def __len__(self) -> int:
        return len(self._filed)

    def __iter__(self) -> Iterator[Workload]:
        return iter(self._filed)

    def __contains__(self, workload: Workload) -> bool:
        return workload in self._filed

    def file(self, workload: Workload, rank: Rank, likeness: Hashable = None) -> None:
        priority, key = workload.demand.priority, (workload.demand.queue, likeness)
        entry = Entry(rank, workload.name, workload.uid, workload)
        if self._filed.get(workload) != (priority, key, entry):
            self.drop(workload)
            self._filed[workload] = priority, key, entry
            insort(self.levels.setdefault(priority, {}).setdefault(key, []), entry)

    def drop(self, workload: Workload) -> None:
        if (filed := self._filed.pop(workload, None)) is None:
            return
        priority, key, entry = filed
        level = self.levels[priority]
        del level[key][bisect_left(level[key], entry)]
        if not level[key]:
            del level[key]
        if not level:
            del self.levels[priority]

    def only(self, workloads: Iterable[Workload]) -> "WorkloadQueue":
        part = WorkloadQueue()
        for workload in workloads:
            if filed := self._filed.get(workload):
                part.file(workload, filed[2].rank, filed[1])
        return part

    def at(self, priority: int) -> Iterable[Group]:
        return self.levels.get(priority, {}).values()

    def groups(self) -> Iterator[Group]:
        return (group for level in self.levels.values() for group in level.values())


class Cursor:
    """Goes through groups by rank. They must not change meanwhile."""

    def __init__(self, groups: Iterable[Group] = ()) -> None:
        self._heap = [(group[0], 0, group) for group in groups]
        heapq.heapify(self._heap)

    def __bool__(self) -> bool:
        return bool(self._heap)

    @classmethod
    def by_queue(cls, groups: Iterable[Group]) -> dict[str, "Cursor"]:
        queues: dict[str, list[Group]] = {}
        for group in groups:
            queues.setdefault(group[0].workload.demand.queue, []).append(group)
        return {queue: cls(own) for queue, own in queues.items()}

    @property
    def head(self) -> Workload:
        return self._heap[0][0].workload

    def advance(self, hopeful: Callable[[Workload], bool] | None = None) -> None:
        """Past the head, and past those next in its group that are not hopeful."""
        _, position, group = heapq.heappop(self._heap)
        for later in range(position + 1, len(group)):
            if hopeful is None or hopeful(group[later].workload):
                heapq.heappush(self._heap, (group[later], later, group))
                return

    def skip_group(self) -> None:
        heapq.heappop(self._heap)
