"""The one form that every kind of work takes in the planner."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from itertools import filterfalse

from malleo.scheduling.fairshare.tree import NO_QUEUE, weigh
from malleo.scheduling.model.devices import is_unnamed
from malleo.scheduling.model.pods import PodTemplateInfo, key_of
from malleo.scheduling.model.progress import Progress, pace
from malleo.scheduling.placement.topology import Topology
from malleo.scheduling.state.cluster import Allocation

Placement = dict[int, Allocation]
"""By member. Workers count up from 0, and fixed members down from -1."""


class Reason(StrEnum):
    INSUFFICIENT_RESOURCES = "InsufficientResources"
    NEVER_FITS = "NeverFits"
    QUOTA_EXCEEDED = "QuotaExceeded"
    WAITING_FOR_ROOM = "WaitingForRoom"
    RESERVED_FOR_OTHER = "ReservedForOther"
    WAITING_FOR_MEMBERS = "WaitingForMembers"
    WAITING_FOR_NODES = "WaitingForNodes"
    INVALID_TEMPLATE = "InvalidTemplate"
    NOT_FOUND = "NotFound"
    SUSPENDED = "Suspended"


@dataclass(frozen=True, slots=True)
class PendingReason:
    reason: Reason
    message: str
    fitting: int | None = None
    """A smaller minimum with which it would start now."""
    reserved: bool = False
    rank: tuple[float, ...] | None = field(default=None, compare=False)


@dataclass(frozen=True)
class WorkloadSpec:
    """What a workload's owner asks for."""

    worker: PodTemplateInfo
    sizes: Sequence[int]
    """The allowed numbers of workers, rising."""
    fixed: tuple[PodTemplateInfo, ...] = ()
    """Members that it has at every size, such as a launcher."""
    each: tuple[PodTemplateInfo, ...] = ()
    """A shape for every worker, where they are pods that others have made."""
    priority: int = 0
    queue: str = NO_QUEUE
    may_displace: bool = True
    """Whether others may be shrunk or evicted for it."""
    preemptible: bool = False
    replaces: bool = False
    """Whether it is for members that a running gang has lost."""
    elastic: bool = True
    gap: float = 0
    rescale_timeout: float = 300
    estimate: float | None = None
    """Its owner's, in seconds at the minimum size."""
    submitter: str = ""
    topology: Topology | None = None

    @cached_property
    def minimum(self) -> int:
        return self.sizes[0]

    @cached_property
    def maximum(self) -> int:
        return self.sizes[-1]

    @property
    def shapes(self) -> tuple[PodTemplateInfo, ...]:
        return self.worker, *self.fixed, *self.each

    @cached_property
    def minds_neighbours(self) -> bool:
        return any(shape.minds_neighbours for shape in self.shapes)

    @cached_property
    def at_minimum(self) -> list[tuple[PodTemplateInfo, list[int]]]:
        return self.kinds(range(-len(self.fixed), self.minimum))

    @cached_property
    def likeness(self) -> Hashable:
        """All that decides whether its minimum can start, labels aside."""
        members = tuple((shape.likeness, len(alike)) for shape, alike in self.at_minimum)
        return key_of(members, self.minimum, self.may_displace, self.preemptible, self.topology)

    def kinds(self, members: Iterable[int]) -> list[tuple[PodTemplateInfo, list[int]]]:
        """The members, grouped by all but their labels."""
        if not self.each and not self.fixed:
            return [(self.worker, workers)] if (workers := list(members)) else []
        found: dict[Hashable, tuple[PodTemplateInfo, list[int]]] = {}
        for member in members:
            shape = self.shape(member)
            found.setdefault(shape.likeness, (shape, []))[1].append(member)
        return list(found.values())

    def with_shapes(self, change: Callable[[PodTemplateInfo], PodTemplateInfo]) -> "WorkloadSpec":
        fixed, each = tuple(map(change, self.fixed)), tuple(map(change, self.each))
        return replace(self, worker=change(self.worker), fixed=fixed, each=each)

    def size_within(self, limit: int) -> int:
        """The largest allowed size that is at most `limit`, or 0."""
        position = bisect_right(self.sizes, limit)
        return self.sizes[position - 1] if position else 0

    def size_above(self, size: int) -> int:
        return self.sizes[bisect_right(self.sizes, size)]

    def shape(self, member: int) -> PodTemplateInfo:
        if member < 0:
            return self.fixed[~member]
        return self.each[member] if self.each else self.worker

    def is_firm(self, member: int) -> bool:
        return not self.preemptible and (not self.elastic or member < self.minimum)

    def seat(self, member: int, node: str | None) -> Allocation:
        pod = self.shape(member).footprint_of(member)
        return Allocation(pod, node, queue=self.queue, firm=self.is_firm(member))

    def weight(self, members: Iterable[int]) -> Counter[str]:
        """What those members count for in its queue."""
        total: Counter[str] = Counter()
        for member in members:
            total.update(self.shape(member).footprint.requests)
        return weigh(total)


@dataclass(frozen=True, slots=True)
class Nomination:
    """Room that others were asked to free for a workload."""

    size: int = 0
    seats: Placement = field(default_factory=dict)
    awaited: frozenset[Allocation] = frozenset()
    shrunk: frozenset[str] = frozenset()
    evicted: frozenset[str] = frozenset()


@dataclass(eq=False, slots=True)
class Workload:
    uid: str
    name: str
    submitted: float
    demand: WorkloadSpec
    target: int = 0
    """The number of workers that it is meant to have; 0 while it waits."""
    seats: Placement = field(default_factory=dict)
    tentative: Placement = field(default_factory=dict)
    """Those of them that get no pods until this controller holds their nodes."""
    finished: set[int] = field(default_factory=set)
    """Workers that are done. They are not replaced, and the first fixes the size."""
    settled_at: float | None = None
    """When its last start or rescale ended; None while one is under way."""
    shrunk_for: str | None = None
    """The name of the workload that its last shrink first made room for."""
    just_shrunk: bool = False
    """In the plan under way. It has not been asked yet, so one rescale can serve others too."""
    evicted_for: str | None = None
    """Once set, all its seats are leaving, and its controller withdraws it."""
    reverting: bool = False
    """Whether a rescale was called off and it has not settled since."""
    promise: Nomination | None = None
    wait: PendingReason | None = None
    growth_held_since: float | None = None
    put_off_since: float | None = None
    """From when it has passed over a growth as too small."""
    progress: Progress = field(default_factory=Progress)
    estimate: float | None = None
    """Its owner's, or one that was learned."""

    @property
    def namespace(self) -> str:
        return self.demand.worker.footprint.namespace

    @property
    def pace(self) -> float:
        return pace(max(1, self.target), self.demand.minimum)

    @property
    def resizable(self) -> bool:
        return self.demand.elastic and self.settled_at is not None and not self.finished

    @property
    def has_surplus(self) -> bool:
        """Whether it could give up workers, once it has settled and its gap has passed."""
        can_shrink = self.demand.elastic and not self.finished and self.evicted_for is None
        return can_shrink and self.target > self.demand.minimum and self.promise is None

    @property
    def may_be_evicted(self) -> bool:
        """Once it has a pod."""
        return self.demand.preemptible and self.evicted_for is None and bool(self.seats)

    @property
    def is_evictable(self) -> bool:
        return self.may_be_evicted and any(seat.pod is not None for seat in self.seats.values())

    @property
    def lacks_members(self) -> bool:
        return not self.target or bool(self.missing(self.required_size))

    @property
    def is_depleted(self) -> bool:
        """Whether it lacks members that it had. It goes before new work."""
        return self.demand.replaces or bool(self.target and self.missing(self.target))

    @property
    def awaits_holder(self) -> bool:
        """Whether a seat's GPU has yet to be chosen. No pod can be placed until then."""
        return any(is_unnamed(seat.device) for seat in self.seats.values())

    @property
    def gap_end(self) -> float:
        return math.inf if self.settled_at is None else self.settled_at + self.demand.gap

    @property
    def required_size(self) -> int:
        """Its target, unless that is below a minimum which it can act on."""
        if self.target == 0 or self.resizable:
            return max(self.target, self.demand.minimum)
        return self.target

    def may_shrink_at(self, now: float) -> bool:
        return self.just_shrunk or self.gap_end <= now

    def missing(self, size: int) -> list[int]:
        """The members that it lacks at that size, in order."""
        members = filterfalse(self.seats.__contains__, range(-len(self.demand.fixed), size))
        return [m for m in members if m not in self.finished]

    def lacking(self, size: int) -> list[tuple[PodTemplateInfo, list[int]]]:
        if size == self.demand.minimum and not self.seats and not self.finished:
            return self.demand.at_minimum
        return self.demand.kinds(self.missing(size))

    def can_use(self, promise: Nomination) -> bool:
        """Whether the promise is still for what it lacks, and for a size that it can go to."""
        may_take = self.target == 0 or self.resizable
        if promise.size != self.required_size and not (
            may_take and promise.size in self.demand.sizes
        ):
            return False
        return promise.seats.keys() == set(self.missing(promise.size))

    def seats_above(self, size: int) -> list[Allocation]:
        return [seat for member, seat in self.seats.items() if member >= size]
