"""The few things that a plan can decide. Each takes effect in the ledger at once."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from malleo.scheduling.cycle.diagnosis import for_room
from malleo.scheduling.model.workload import Nomination, PendingReason, Placement, Workload
from malleo.scheduling.preemption.search import Proposal, Prospects
from malleo.scheduling.state.cluster import Allocation
from malleo.scheduling.state.holder_pods import dismiss_idle


@dataclass(slots=True)
class Plan:
    """What was decided. It is in the ledger already, and its room counts as taken."""

    changed: dict[Workload, int] = field(default_factory=dict)
    """Workloads that are evicted or have new seats or a new target, and each one's old target."""
    evictions: list[tuple[Workload, Workload]] = field(default_factory=list)
    """Each victim, and whom it makes way for."""
    waits: dict[Workload, PendingReason | None] = field(default_factory=dict)
    """Workloads whose reason for waiting changed, and the one that each had before."""
    granted: dict[Workload, Placement] = field(default_factory=dict)
    reserved: dict[Workload, Iterable[str]] = field(default_factory=dict)
    """The nodes of each reservation, if the guard is eager."""
    pencilled: dict[Workload, Iterable[str]] = field(default_factory=dict)
    """The nodes on which each workload counts on room that is coming free."""
    again_at: float | None = None


class Decisions:
    def __init__(self, prospects: Prospects) -> None:
        self.prospects = prospects
        self.ledger = prospects.ledger
        self.now = prospects.now
        self.plan = Plan()
        self.takings: list[tuple[Workload, Placement]] = []
        """Room that was given or promised, of which the guard has yet to take note."""
        self.pencilled: list[Allocation] = []
        """Room that is coming free for nobody in particular is promised for one cycle only, so
        that it goes to whoever ranks first when it arrives."""

    def promised_seats(self) -> list[Allocation]:
        promises = (workload.promise for workload in self.ledger.agenda.expectant)
        return self.pencilled + [seat for p in promises if p for seat in p.seats.values()]

    def has_grown(self, workload: Workload) -> bool:
        """In this plan, from nothing or from a smaller size. More then costs it nothing."""
        return self.plan.changed.get(workload, workload.target) < workload.target

    def make_room(
        self, workload: Workload, offer: Proposal, owed: Nomination | None = None
    ) -> None:
        remedy, freed = offer.remedy, offer.remedy.freed
        for victim, size in remedy.shrinks.items():
            self.shrink(victim, size, workload)
        for victim in remedy.evictions:
            self._evict(victim, workload)
        earlier = owed or Nomination()
        nodes = {seat.node for seat in offer.seats.values()}
        promise = Nomination(
            offer.size,
            offer.seats,
            frozenset(seat for seat in self.ledger.leaving if seat.node in nodes).union(freed),
            shrunk=earlier.shrunk | {victim.name for victim in remedy.shrinks},
            evicted=earlier.evicted | {victim.name for victim in remedy.evictions},
        )
        if freed or owed:
            self._hold(workload, offer.seats)
            workload.promise = promise
        else:
            self.pencil(workload, offer.seats)
        self.explain(workload, for_room(promise))

    def pencil(self, workload: Workload, seats: Placement) -> None:
        self._hold(workload, seats)
        self.pencilled += seats.values()
        self.plan.pencilled[workload] = {seat.node for seat in seats.values() if seat.node}

    def grant(self, workload: Workload, seats: Placement) -> None:
        """The seats are in the cluster already."""
        self.plan.changed.setdefault(workload, workload.target)
        for seat in seats.values():
            seat.owner, seat.promised = workload.uid, False
            self.ledger.cluster.restate(seat)
        workload.seats |= seats
        self.plan.granted.setdefault(workload, {}).update(seats)
        self.ledger.pods_arrived = True
        self.ledger.agenda.file_running(workload, self.now)
        self.takings.append((workload, seats))
        self.ledger.agenda.depleted.discard(workload)
        if (size := max(seats) + 1) > workload.target:
            workload.target, workload.settled_at = size, None
        self.explain(workload, None)

    def shrink(self, victim: Workload, size: int, newcomer: Workload | None) -> None:
        self.plan.changed.setdefault(victim, victim.target)
        if not victim.just_shrunk:
            victim.shrunk_for = newcomer.name if newcomer else None
        victim.just_shrunk = newcomer is not None
        self.ledger.shrink(victim, size, self.now + victim.demand.rescale_timeout)
        self.prospects.forget()

    def break_promise(self, workload: Workload) -> None:
        self.ledger.break_promise(workload)
        dismiss_idle(self.ledger, self.now)
        self.prospects.forget()

    def explain(self, workload: Workload, wait: PendingReason | None) -> None:
        if workload.wait != wait:
            self.plan.waits.setdefault(workload, workload.wait)
            workload.wait = wait

    def _hold(self, workload: Workload, seats: Placement) -> None:
        for seat in seats.values():
            seat.owner, seat.promised = workload.uid, True
        self.ledger.cluster.add(*seats.values())
        self.ledger.agenda.expectant.add(workload)
        self.takings.append((workload, seats))

    def _evict(self, victim: Workload, newcomer: Workload) -> None:
        self.plan.changed.setdefault(victim, victim.target)
        self.plan.evictions.append((victim, newcomer))
        self.break_promise(victim)
        self.ledger.evict(victim, newcomer.name, self.now + victim.demand.rescale_timeout)
