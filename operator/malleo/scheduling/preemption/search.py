"""What could be done for a workload. Asking changes nothing."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice

from malleo.scheduling.model.pods import Amounts, PodTemplateInfo
from malleo.scheduling.model.workload import Placement, Workload
from malleo.scheduling.placement.gang import PlacementFailure, is_plain, place, still_fit
from malleo.scheduling.placement.node_index import Freed, freed_by, room_for
from malleo.scheduling.policies.interface import Policy
from malleo.scheduling.preemption.eligibility import VictimRules
from malleo.scheduling.preemption.victims import Victims, find_remedy, has_remedy, last
from malleo.scheduling.state.cluster import Allocation
from malleo.scheduling.state.ledger import Ledger
from malleo.scheduling.state.transaction import Transaction

INNER_CIRCLE = 32
MOST_DONORS = 4


@dataclass(frozen=True, slots=True)
class Proposal:
    """Seats for a size, once the leaving seats and those that the remedy frees have gone."""

    size: int
    seats: Placement
    remedy: Victims
    deferred: bool = True
    """False if the seats are free already."""


class Prospects:
    def __init__(self, ledger: Ledger, now: float, policy: Policy) -> None:
        self.ledger = ledger
        self.cluster = ledger.cluster
        self.now = now
        self.policy = policy
        self._within_reach: dict[tuple[int | None, int | None], Freed] = {}
        self._totals: dict[tuple[Hashable, int, int], int] = {}

    def forget(self) -> None:
        """Other seats are leaving now."""
        self._within_reach.clear()
        self._totals.clear()

    def room_to_come(self, shape: PodTemplateInfo) -> int:
        """For how many such pods there is room once the leaving seats have gone."""
        return self._total(shape, self._reach(None, None))

    def ceiling(self, workload: Workload) -> int:
        """The most workers that it is given. Deleting a Queue must not lift its limit."""
        if self.cluster.queues.is_missing(workload.demand.queue):
            return workload.required_size
        return workload.demand.maximum

    def might_fit(
        self, workload: Workload, size: int, caps: Mapping[str, Amounts] | None = None
    ) -> bool:
        """A quick bound: whether the resources would do if all that it could take were free."""
        for shape, members in workload.lacking(size):
            room = room_for(self.cluster, shape)
            if room.total >= len(members) and not caps:
                continue
            reaches = (self._reach(workload, most) for most in self._circles())
            totals = (
                room.total_without(f, caps) if caps else self._total(shape, f) for f in reaches
            )
            if all(total < len(members) for total in totals):
                return False
        return True

    def fits(self, workload: Workload, size: int, lifted: Iterable[Allocation]) -> bool:
        cluster, lacking, lifted = self.cluster, workload.lacking(size), list(lifted)
        freed = freed_by(cluster, lifted)
        for shape, members in lacking:
            if room_for(cluster, shape).total_without(freed) < len(members):
                return False
        plain = len(lacking) == 1 and is_plain(cluster, workload.demand, lacking[0][0])
        if plain and not (cluster.shares and any(seat.device for seat in lifted)):
            return True
        return not isinstance(self.attempt(workload, size, lifted), PlacementFailure)

    def attempt(
        self, workload: Workload, size: int, lifted: Iterable[Allocation]
    ) -> Placement | PlacementFailure:
        with Transaction(self.cluster) as tx:
            tx.lift(lifted)
            return self.place(tx, workload, size)

    def place(self, tx: Transaction, workload: Workload, size: int) -> Placement | PlacementFailure:
        members, beside = workload.missing(size), workload.seats.values()
        return place(tx, workload.demand, members, self.policy.score, beside)

    def still_fit(self, workload: Workload, seats: Placement, lifted: Iterable[Allocation]) -> bool:
        with Transaction(self.cluster) as tx:
            tx.lift(lifted)
            return still_fit(tx, workload.demand, seats)

    def best_offer(self, workload: Workload, least: int, most: int) -> Proposal | None:
        """For the largest size between the two that it can claim."""
        offer, topology = self._best_offer(workload, least, most), workload.demand.topology
        if (
            offer
            and offer.remedy.shrinks
            and topology
            and not (topology.required or workload.seats)
        ):
            # If others must shrink anyway, then where that leaves the room in one place.
            strict = replace(workload.demand, topology=replace(topology, required=True))
            close = self._best_offer(replace(workload, demand=strict), least, offer.size)
            return close if close and not close.remedy.evictions else offer
        return offer

    def _best_offer(self, workload: Workload, least: int, most: int) -> Proposal | None:
        for circle in self._circles():
            offer = self._offer(workload, least, most, circle)
            if offer and not offer.remedy.evictions:
                break
        return offer

    def _offer(
        self, workload: Workload, least: int, most: int, circle: int | None
    ) -> Proposal | None:
        sizes = [least, *(size for size in workload.demand.sizes if least < size <= most)]
        others = cache(lambda: self._in_order_of_yielding(workload, self._circle(workload, circle)))

        def is_possible(size: int) -> bool:
            fits = partial(self.fits, workload, size)
            return fits(()) or has_remedy(self.cluster, claim(size), fits, self.now)

        def claim(size: int) -> VictimRules:
            return VictimRules(self.ledger, workload, size, others(), self.policy, self.now)

        with Transaction(self.cluster) as tx:
            tx.lift(self.ledger.leaving)
            if not is_possible(least):
                return None
            size = last(sizes, is_possible)
            fits = partial(self.fits, workload, size)
            remedy = (
                Victims() if fits(()) else find_remedy(self.cluster, claim(size), fits, self.now)
            )
            assert remedy is not None
            seats = self.attempt(workload, size, remedy.freed)
            assert not isinstance(seats, PlacementFailure)
            return Proposal(size, seats, remedy)

    def claim(self, workload: Workload, size: int, circle: int | None = None) -> VictimRules:
        others = self._in_order_of_yielding(workload, islice(self._yielding_to(workload), circle))
        return VictimRules(self.ledger, workload, size, others, self.policy, self.now)

    def has_donor(self, workload: Workload, size: int) -> bool:
        """Whether the policy would shrink a job of its queue now, to let it have that size."""
        return any(
            other.has_surplus
            and other.may_shrink_at(self.now)
            and other.demand.queue == workload.demand.queue
            and other.demand.priority <= workload.demand.priority
            and self.policy.floor(other, workload, size, self.now) < other.target
            for other in self._yielding_to(workload, MOST_DONORS)
            if other is not workload
        )

    def _circles(self) -> tuple[int | None, ...]:
        """Most claims are met by the first few victims, so the rest are looked at only if not."""
        many = len(self.ledger.agenda.yielding) > INNER_CIRCLE and not self.cluster.queues.defined
        return (INNER_CIRCLE, None) if many else (None,)

    def _yielding_to(self, workload: Workload, each: int | None = None) -> Iterator[Workload]:
        """Lowest priority first, and then the last in rank: so many of each priority and queue."""
        demand, levels = workload.demand, self.ledger.agenda.yielding.levels
        for priority in sorted(levels) if demand.may_displace else ():
            if priority <= demand.priority or self.cluster.queues.defined:
                for group in levels[priority].values():
                    yield from (entry.workload for entry in islice(reversed(group), each))

    def _circle(self, workload: Workload, size: int | None) -> Iterator[Workload]:
        """With a size, only those count that could give way now."""
        others = self._yielding_to(workload)
        if size is None:
            return others
        return islice(
            (w for w in others if w.demand.preemptible or w.may_shrink_at(self.now)), size
        )

    def _in_order_of_yielding(
        self, workload: Workload, among: Iterable[Workload]
    ) -> list[Workload]:
        others = [other for other in among if other is not workload]
        if self.cluster.queues.defined:
            standing = cache(self.cluster.queues.standing)
            others.sort(
                key=lambda w: (w.demand.priority, -standing(w.demand.queue), w.demand.queue)
            )
        return others

    def _total(self, shape: PodTemplateInfo, freed: Freed) -> int:
        """`freed` is from `_reach`, which keeps it alive."""
        if (key := (shape.kind, id(freed), self.cluster.version)) not in self._totals:
            self._totals[key] = room_for(self.cluster, shape).total_without(freed)
        return self._totals[key]

    def _reach(self, workload: Workload | None, circle: int | None) -> Freed:
        """What is leaving, and what the workload could take."""
        taker = workload if workload and workload.demand.may_displace else None
        key = taker.demand.priority if taker else None, circle
        if (freed := self._within_reach.get(key)) is None:
            seats = list(self.ledger.leaving)
            for other in self._circle(taker, circle) if taker else ():
                if other.demand.preemptible:
                    seats += other.seats.values()
                elif other.may_shrink_at(self.now):
                    seats += other.seats_above(other.demand.minimum)
            freed = self._within_reach[key] = freed_by(self.cluster, seats)
        return freed
