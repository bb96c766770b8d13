"""Gets a workload every member that it must have."""

from enum import Enum, auto

from malleo.scheduling.cycle.backfill import Guard
from malleo.scheduling.cycle.blame import blames
from malleo.scheduling.cycle.forecast import Reservation
from malleo.scheduling.cycle.state import Decisions
from malleo.scheduling.model.workload import Nomination, Workload
from malleo.scheduling.placement.gang import PlacementFailure
from malleo.scheduling.placement.node_index import has_room, room_for
from malleo.scheduling.preemption.search import Proposal
from malleo.scheduling.preemption.victims import Victims
from malleo.scheduling.state.transaction import Transaction


class Outcome(Enum):
    WHOLE = auto()
    WAITS = auto()
    """For a cause of its own."""
    HELD_BACK = auto()
    """So is any that is alike and not expected to end sooner."""
    REFUSED = auto()
    """So is any that is alike."""


class Admission:
    def __init__(self, decisions: Decisions, guard: Guard) -> None:
        self._decisions = decisions
        self._prospects = decisions.prospects
        self._ledger = decisions.ledger
        self._cluster = decisions.ledger.cluster
        self._guard = guard

    @blames
    def keep_promise(self, workload: Workload, promise: Nomination, rivals: list[Workload]) -> None:
        """Hands over its room if that has come, and else makes sure that it is still coming."""
        prospects, leaving, own = self._prospects, self._ledger.leaving, promise.seats.values()
        awaited = [seat for seat in promise.awaited if seat in self._cluster.seats]
        if workload.can_use(promise) and leaving.issuperset(awaited):
            if not awaited and self._has_come(workload, promise, rivals):
                workload.promise = None
                self._decisions.grant(workload, promise.seats)
                return
            coming = prospects.still_fit(workload, promise.seats, [*own, *leaving])
            if coming and not prospects.fits(workload, promise.size, own):
                self._ledger.agenda.expectant.add(workload)
                return
        self._decisions.break_promise(workload)
        if not (workload.can_use(promise) and self._take_free_room(workload, promise.size)):
            self.complete(workload, promise)

    @blames
    def complete(self, workload: Workload, owed: Nomination | None = None) -> Outcome:
        if workload in self._ledger.agenda.expectant or workload.evicted_for is not None:
            return Outcome.WAITS
        if not workload.lacks_members:
            self._decisions.explain(workload, None)
            return Outcome.WHOLE
        if not self._prospects.might_fit(workload, workload.required_size):
            return Outcome.REFUSED
        if restraints := self._guard.restraints(workload):
            outcome = self._pass(workload, restraints)
        else:
            outcome = self._admit(workload, owed)
        if outcome is not Outcome.WHOLE and self._cluster.repellent:  # other labels may fare better
            return Outcome.WAITS
        return outcome

    def _has_come(self, workload: Workload, promise: Nomination, rivals: list[Workload]) -> bool:
        """Rival promises count beside the seats that they wait for, and so crowd the node."""
        promised = [s for rival in rivals if rival.promise for s in rival.promise.seats.values()]
        promised += self._decisions.pencilled
        return self._prospects.still_fit(workload, promise.seats, promised)

    def _admit(self, workload: Workload, owed: Nomination | None) -> Outcome:
        prospects, size = self._prospects, workload.required_size
        eager = self._would_start_larger(workload)
        offer = prospects.best_offer(workload, size, prospects.ceiling(workload)) if eager else None
        if offer is None or not offer.remedy.freed:
            if self._take_free_room(workload, size):
                return Outcome.WHOLE
            by_fairness = self._cluster.queues.defined and not workload.is_depleted
            most = prospects.ceiling(workload) if by_fairness else size
            offer = prospects.best_offer(workload, size, most)
        if offer is None:
            return Outcome.REFUSED
        if not offer.remedy.freed and self._take_room_beside_promises(workload, size):
            return Outcome.WHOLE
        self._decisions.make_room(workload, offer, owed)
        return Outcome.WAITS

    def _take_room_beside_promises(self, workload: Workload, size: int) -> bool:
        """A promise and the pods that it waits for both count, but never run at the same time.

        So a workload can start if it fits beside the pods now, and beside the promise later.
        """
        prospects, ledger = self._prospects, self._ledger
        if not (promised := self._decisions.promised_seats()):
            return False
        awaited = [s for w in ledger.agenda.expectant if w.promise for s in w.promise.awaited]
        pencilled = {seat.node for seat in self._decisions.pencilled}
        awaited += (seat for seat in ledger.leaving if seat.node in pencilled)
        for first, second in ((promised, awaited), (awaited, promised)):
            if not prospects.fits(workload, size, first):
                return False
            seats = prospects.attempt(workload, size, first)
            if not isinstance(seats, PlacementFailure) and prospects.still_fit(
                workload, seats, second
            ):
                self._cluster.add(*seats.values())
                self._decisions.grant(workload, seats)
                return True
        return False

    def _would_start_larger(self, workload: Workload) -> bool:
        """Whether the policy would rather shrink others than start it on the free room alone."""
        demand = workload.demand
        if workload.target or demand.minimum == demand.maximum:
            return False
        free = room_for(self._cluster, demand.worker).total
        if free >= demand.maximum:
            return False
        return self._prospects.has_donor(workload, demand.size_above(max(free, demand.minimum)))

    def _take_free_room(self, workload: Workload, size: int) -> bool:
        cluster = self._cluster
        if not has_room(cluster, workload.lacking(size)):
            return False
        with Transaction(cluster) as tx:
            seats = self._prospects.place(tx, workload, size)
            tx.commit()
        if isinstance(seats, PlacementFailure):
            return False
        self._decisions.grant(workload, seats)
        return True

    def _pass(self, workload: Workload, restraints: list[Reservation]) -> Outcome:
        """On its best seats if the reservations can spare those, and else around them."""
        cluster, size = self._cluster, workload.required_size
        offer = None
        if any(each.slack for each in restraints) and has_room(cluster, workload.lacking(size)):
            offer = self._free_offer(workload)
        if offer is None or not self._can_spare(restraints, workload, offer):
            offer = self._offer_around(workload, restraints)
        if offer is None:
            self._guard.note_refusal()
            return Outcome.HELD_BACK
        if offer.deferred:
            self._decisions.make_room(workload, offer)
            return Outcome.WAITS
        cluster.add(*offer.seats.values())
        self._decisions.grant(workload, offer.seats)
        return Outcome.WHOLE

    def _free_offer(self, workload: Workload) -> Proposal | None:
        seats = self._prospects.attempt(workload, size := workload.required_size, ())
        return (
            None if isinstance(seats, PlacementFailure) else Proposal(size, seats, Victims(), False)
        )

    def _can_spare(
        self, restraints: list[Reservation], workload: Workload, offer: Proposal
    ) -> bool:
        """If two had to move, they could both count on the same room."""
        crossed = [r for r in restraints if not r.allows(self._cluster, workload.demand, offer)]
        return len(crossed) <= 1 and all(self._guard.can_move(r, offer.seats) for r in crossed)

    def _offer_around(self, workload: Workload, restraints: list[Reservation]) -> Proposal | None:
        size = workload.required_size
        spare = {name: left for each in restraints for name, left in each.spare.items()}
        if not self._prospects.might_fit(workload, size, spare):
            return None
        with self._guard.holding(restraints):
            offer = self._free_offer(workload) or self._prospects.best_offer(workload, size, size)
        if offer and all(r.allows(self._cluster, workload.demand, offer) for r in restraints):
            return offer
        return None
