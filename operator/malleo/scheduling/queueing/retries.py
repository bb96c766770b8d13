"""Chooses which workloads a cycle tries, when too many are queued to try them all.

A workload is tried on free capacity whenever there is enough for it, and more than when it was
last refused. A search for victims costs much more, so a workload gets one when it is new or has
changed, and after that in turn with the others whose bound says that victims might be enough.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from malleo.scheduling.model.podsets import PodSet
from malleo.scheduling.model.workload import Workload
from malleo.scheduling.placement.node_table import Mask
from malleo.scheduling.queueing.capacity_bounds import FREE, CapacityBounds, Floats
from malleo.scheduling.state.changes import CapacityFreed, Changes
from malleo.scheduling.state.cluster import Freed

SEARCH_SECONDS = 0.1
SEARCHES = 2
"""Every SEARCH_SECONDS, this many workloads of each shortlist get another search for victims."""

_SLOT = np.dtype(
    [
        ("template", np.intp),
        ("need", float),  # how many such pods it must have; infinite in an unused slot
        ("priority", float),
        ("estimate", float),
        ("refused_at", float),  # the lowest free bound since the last refusal
        ("searched_in", float),  # the epoch of the last search; minus infinity if one is due now
        ("grows", np.bool_),
        ("over_quota", np.bool_),
    ],
    align=True,
)


class Need(NamedTuple):
    pod_set: PodSet
    pods: int
    grows: bool


class Held(NamedTuple):
    """What reservations leave of their nodes, for work that is longer than `seconds`."""

    spare: Freed
    seconds: float


class Retries:
    def __init__(self, changes: Changes, bounds: CapacityBounds) -> None:
        self.bounds = bounds
        self.slots = np.zeros(0, _SLOT)
        self.slot_of: dict[Workload, int] = {}
        self.workloads: dict[int, Workload] = {}
        self.epoch = 0
        """Counts changes of the cluster. A search of the present epoch need not be repeated."""
        self.next_search_at = math.inf
        self._last_search_at = -math.inf
        self._unused: list[int] = []
        self._over_quota: defaultdict[tuple[str, str | None], set[Workload]] = defaultdict(set)
        changes.subscribe(CapacityFreed, self._capacity_freed)

    def put(self, workload: Workload, need: Need | None) -> None:
        """Forgets the workload's refusals. With no need, forgets the workload."""
        template = self.bounds.acquire(need.pod_set) if need else 0
        if (slot := self.slot_of.pop(workload, None)) is not None:
            self.bounds.release(self.slots["template"].item(slot))
            self.slots[slot] = 0, math.inf, math.nan, 0, 0, 0, False, False
            self._unused.append(slot)
            del self.workloads[slot]
        if need is None:
            return
        if not self._unused:
            known = len(self.slots)
            self.slots = np.resize(self.slots, known + known // 2 + 16)
            self.slots[known:] = 0, math.inf, math.nan, 0, 0, 0, False, False
            self._unused = list(range(known, len(self.slots)))
        self.slot_of[workload] = slot = self._unused.pop()
        self.workloads[slot] = workload
        estimate = math.inf if workload.size or workload.estimate is None else workload.estimate
        priority = workload.spec.priority
        self.slots[slot] = (
            template,
            need.pods,
            priority,
            estimate,
            -1,
            -math.inf,
            need.grows,
            False,
        )

    def cluster_changed(self, now: float) -> None:
        self.epoch += 1
        soonest = max(now, self._last_search_at + SEARCH_SECONDS)
        self.next_search_at = min(self.next_search_at, soonest)

    def start_searches(self, now: float) -> None:
        """A shortlist that leaves searches for later calls `continue_searches`."""
        self._last_search_at, self.next_search_at = now, math.inf

    def continue_searches(self) -> None:
        self.next_search_at = self._last_search_at + SEARCH_SECONDS

    def forget_refusals(self) -> None:
        self.slots["refused_at"], self.slots["over_quota"] = -1, False

    def among(self, workloads: Iterable[Workload]) -> Mask:
        chosen = np.zeros(len(self.slots), np.bool_)
        chosen[[self.slot_of[each] for each in workloads if each in self.slot_of]] = True
        return chosen

    def set_need(self, workload: Workload, count: int) -> None:
        if workload in self.slot_of:
            self.slots["need"][self.slot_of[workload]] = count

    def set_over_quota(self, workload: Workload) -> None:
        """Free capacity is of no use to the workload until its queue or namespace uses less."""
        if workload in self.slot_of:
            self.slots["over_quota"][self.slot_of[workload]] = True
            self._over_quota["queue", workload.spec.queue].add(workload)
            self._over_quota["namespace", workload.spec.namespace].add(workload)

    def _capacity_freed(self, change: CapacityFreed) -> None:
        if not self._over_quota:
            return
        for key in (("queue", change.queue), ("namespace", change.namespace)):
            if workloads := self._over_quota.pop(key, None):
                freed = self.among(workloads) & self.slots["over_quota"]
                self.slots["over_quota"][freed], self.slots["refused_at"][freed] = False, -1


class Shortlist:
    """The workloads to try in one pass. This base class is for passes that try every workload."""

    members: set[Workload] | None = None

    def may_search(self, workload: Workload) -> bool:
        return True

    def update(self, held: Held | None) -> None:
        """Drops the members that the capacity which is left now is not enough for."""

    def refused(self, workload: Workload) -> None:
        """Must follow `update`, if a decision has been made since that."""

    def finish(self) -> None:
        """The pass has tried every member."""


class BoundedShortlist(Shortlist):
    def __init__(self, retries: Retries, among: Mask, interrupted: Callable[[], bool]) -> None:
        self.members: set[Workload] = set()
        self._retries, self._among = retries, among
        self._interrupted = interrupted
        self._searching: set[Workload] = set()
        self._has_searched = False
        self._free: Floats | None = None

    def choose_searches(self, level: float, repeat: bool) -> None:
        retries, slots = self._retries, self._retries.slots
        age = slots["searched_in"]
        self._has_searched = True
        due = self._among & (age < retries.epoch if repeat else age == -math.inf)
        if not due.any():
            return
        due &= retries.bounds.totals(level, self._interrupted)[slots["template"]] >= slots["need"]
        again = np.flatnonzero(due & (age > -math.inf))
        if len(again) > SEARCHES:
            due[again[np.argpartition(age[again], SEARCHES)[SEARCHES:]]] = False
            retries.continue_searches()
        self._searching = self._workloads(due)

    def may_search(self, workload: Workload) -> bool:
        return workload in self._searching or workload not in self._retries.slot_of

    def update(self, held: Held | None) -> None:
        bounds, slots = self._retries.bounds, self._retries.slots
        if not self._among.any():
            return
        free = bounds.totals(FREE, self._interrupted)[slots["template"]]
        if held:
            lost = bounds.lost_to(held.spare)[slots["template"]]
            free = np.where(slots["estimate"] <= held.seconds, free, free - lost)
        fitting = self._among & (free >= slots["need"]) & (free > slots["refused_at"])
        found = self._workloads(fitting & ~slots["over_quota"]) | self._searching
        # Cursors refer to this very set. Capacity only falls during a pass, so it only shrinks.
        (self.members.update if self._free is None else self.members.intersection_update)(found)
        self._free = np.where(free == math.inf, -1, free)

    def refused(self, workload: Workload) -> None:
        slots, slot = self._retries.slots, self._retries.slot_of.get(workload)
        if slot is not None and self._free is not None:
            slots["refused_at"][slot] = self._free[slot]
            if workload in self._searching:
                slots["searched_in"][slot] = self._retries.epoch

    def finish(self) -> None:
        slots = self._retries.slots
        if self._free is not None:
            slots["refused_at"][self._among] = self._free[self._among]
        if self._has_searched:
            searched = self._retries.among(self._searching) | (slots["searched_in"] == -math.inf)
            slots["searched_in"][self._among & searched] = self._retries.epoch

    def _workloads(self, chosen: Mask) -> set[Workload]:
        return set(map(self._retries.workloads.__getitem__, np.flatnonzero(chosen).tolist()))
