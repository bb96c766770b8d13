"""The starvation guard: it holds room for the workloads that have waited longest.

The idea of a tier that wakes only under load is En-Omega's (Fu and others, ISCC 2016). A forecast
is made only when someone could pass, so under light load the guard costs nothing.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from itertools import takewhile

from malleo.scheduling.cycle.forecast import FEW, Reservation, forecast
from malleo.scheduling.cycle.state import Decisions
from malleo.scheduling.model.workload import Placement, Workload
from malleo.scheduling.placement.node_index import has_room, room_for
from malleo.scheduling.policies.interface import ReservationTerms
from malleo.scheduling.queueing.pending import likeness
from malleo.scheduling.queueing.workload_queue import Cursor
from malleo.scheduling.state.transaction import Transaction

LEAST_RETRY_SECONDS = 60
FORECAST_SECONDS = 10
"""Where more than a few workloads run, a forecast is kept so long, unless its nodes are touched."""
MOST_CLOSED = 0.1
"""A reservation that had to do without more of its nodes would start late, and hold room long."""


class Guard:
    """For one plan. Whoever is served before a reservation is opened is not bound by it."""

    def __init__(self, decisions: Decisions, terms: ReservationTerms | None) -> None:
        self._decisions = decisions
        self._ledger = decisions.ledger
        self._agenda = decisions.ledger.agenda
        self._now = decisions.now
        self._terms = terms
        self._open: list[Workload] = []
        self._costly = False
        self._ledger.credit.advance(self._now)
        keeping = FORECAST_SECONDS if len(self._agenda.running) > FEW else 0
        for holder, (made, _) in list(self._agenda.forecasts.items()):
            if made + keeping <= self._now:
                del self._agenda.forecasts[holder]

    def candidates(self, priority: int, queue: str, others: Cursor) -> Iterator[Workload | None]:
        """Whom to serve before the head of the others, if anyone.

        Holders go first. The longest waiter gets its reservation once it is refused in its turn.
        """
        agenda, rank = self._agenda, self._decisions.prospects.policy.rank
        for holder in list(agenda.guarded):
            if (holder.demand.priority, holder.demand.queue) == (priority, queue):
                yield holder
                if self._waits(holder) and self._has_room_apart(holder):
                    self._open.append(holder)
        if self._is_full():
            return
        turns = Cursor(
            g for g in agenda.starving.at(priority) if g[0].workload.demand.queue == queue
        )
        while turns and self._ledger.credit.solvent_at <= self._now:
            workload = turns.head
            if workload in agenda.guarded or not self._waits(workload):
                turns.advance()
            elif self._is_hopeless(workload) or not self._has_room_apart(workload):
                turns.skip_group()
            elif others and rank(others.head) < rank(workload):
                yield None
            else:
                yield workload
                if self._waits(workload):
                    self._open.append(workload)
                    agenda.guarded[workload] = self._now
                turns.advance()

    def restraints(self, passer: Workload) -> list[Reservation]:
        """The reservations that it is expected to outlast, and so must leave alone."""
        if next(iter(self._open), passer) is passer:
            return []

        def binds(reservation: Reservation) -> bool:
            outranked = reservation.workload.demand.priority >= passer.demand.priority
            return outranked and (passer.target > 0 or not self._ends_in_time(passer, reservation))

        earlier = takewhile(lambda each: each.workload is not passer, self._reservations())
        return list(filter(binds, earlier))

    @contextmanager
    def holding(self, reservations: list[Reservation]) -> Iterator[None]:
        cluster = self._ledger.cluster
        holds = [seat for reservation in reservations for seat in reservation.holds(cluster)]
        cluster.add(*holds)
        yield
        cluster.remove(*holds)

    def can_move(self, reservation: Reservation, taken: Placement) -> bool:
        """Whether it would start in time on other seats, and leave the other reservations alone."""
        if not reservation.slack:
            return False
        others = [each for each in self._reservations() if each is not reservation]
        closed = {name for other in others for name in other.spare}
        gone = (seat for seat in reservation.counted if seat.node not in closed)
        holder = reservation.workload
        with self.holding(others), Transaction(self._ledger.cluster) as tx:
            tx.take(*taken.values())
            return self._decisions.prospects.fits(holder, holder.demand.minimum, gone)

    def note_refusal(self) -> None:
        self._costly = True

    def close(self, saw_everyone: bool) -> float:
        """Charges the budget for what is held idle from now on. Says when to plan again."""
        cluster, credit = self._ledger.cluster, self._ledger.credit
        if self._terms is None:
            return math.inf
        self._note_takings()
        if self._terms.eager:
            self._decisions.plan.reserved = {r.workload: r.spare for r in self._reservations()}
        if self._costly or self._decisions.plan.reserved:
            held: Counter[str] = Counter()
            for reservation in self._reservations():
                for seat in reservation.holds(cluster):
                    held.update(seat.footprint.requests)
            credit.held = cluster.queues.dominant_share(held)
        elif saw_everyone:
            credit.held = 0
        credit.set_rate(self._terms.allowance, 1 - cluster.queues.dominant_share(cluster.used))
        in_debt = self._agenda.starving and credit.solvent_at > self._now
        return credit.solvent_at if in_debt else math.inf

    def _reservations(self) -> list[Reservation]:
        self._note_takings()
        self._open = list(filter(self._waits, self._open))
        forecasts = self._agenda.forecasts
        for holder in [holder for holder in self._open if holder not in forecasts]:
            others = (forecasts[other][1] for other in self._open if other in forecasts)
            closed = {name for other in others for name in other.spare}
            if made := forecast(self._decisions, holder, self._agenda.guarded[holder], closed):
                forecasts[holder] = self._now, made
            else:
                self._give_up(holder)
        return [forecasts[holder][1] for holder in self._open]

    def _note_takings(self) -> None:
        forecasts, takings = self._agenda.forecasts, self._decisions.takings
        for holder, (_, reservation) in list(forecasts.items()) if takings else ():
            for taker, seats in takings:
                shared = reservation.shares_account(self._ledger.cluster, taker.demand)
                if shared or any(seat.node in reservation.spare for seat in seats.values()):
                    forecasts.pop(holder, None)
        takings.clear()

    def _ends_in_time(self, passer: Workload, reservation: Reservation) -> bool:
        return passer.estimate is not None and self._now + passer.estimate <= reservation.horizon

    def _waits(self, workload: Workload) -> bool:
        return not workload.target and workload not in self._agenda.expectant

    def _is_hopeless(self, workload: Workload) -> bool:
        if self._agenda.hopeless.get(_group(workload), -math.inf) > self._now:
            return True
        return not has_room(self._ledger.empty_cluster, workload.demand.at_minimum)

    def _has_room_apart(self, workload: Workload) -> bool:
        """Reservations do not compete: each has nodes, or a quota or queue, to itself."""
        assert self._terms is not None
        if not self._open or self._is_full():
            return not self._open
        cluster, demand = self._ledger.cluster, workload.demand
        room = room_for(self._ledger.empty_cluster, demand.worker)
        others = self._reservations()
        if any(not other.spare and other.shares_account(cluster, demand) for other in others):
            return False
        closed = sum(room.counts.get(name, 0) for other in others for name in other.spare)
        holding = sum(bool(other.spare) for other in others)
        apart = closed <= MOST_CLOSED * room.total and room.total - closed >= demand.minimum
        return holding < self._terms.most and apart

    def _is_full(self) -> bool:
        """As far as that shows without a forecast."""
        assert self._terms is not None
        cluster = self._ledger.cluster
        if not self._open or len(self._open) < min(self._terms.most, len(cluster.nodes)):
            return False
        return not any(cluster.is_bounded(w.namespace, w.demand.queue) for w in self._open)

    def _give_up(self, workload: Workload) -> None:
        assert self._terms is not None
        pending = {key: until for key, until in self._agenda.hopeless.items() if until > self._now}
        pause = max(self._terms.patience, LEAST_RETRY_SECONDS)
        self._agenda.hopeless = pending | {_group(workload): self._now + pause}
        self._open.remove(workload)
        self._agenda.guarded.pop(workload, None)
        self._ledger.changed.add(workload)  # so that another plan turns to the next in line


def _group(workload: Workload) -> Hashable:
    return workload.demand.priority, workload.demand.queue, likeness(workload)
