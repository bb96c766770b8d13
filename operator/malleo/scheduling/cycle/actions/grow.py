"""Gives elastic jobs more than their minimum: from free room, and from other jobs."""

from collections.abc import Iterable, Sequence

from malleo.scheduling.cycle.backfill import Guard
from malleo.scheduling.cycle.blame import blames
from malleo.scheduling.cycle.forecast import Reservation
from malleo.scheduling.cycle.state import Decisions
from malleo.scheduling.model.workload import Placement, Workload
from malleo.scheduling.placement.gang import extend
from malleo.scheduling.placement.node_index import room_for
from malleo.scheduling.policies.free_capacity import FreeCapacity
from malleo.scheduling.state.transaction import Transaction

GROWTH_PATIENCE = 5.0
"""A job's pods go one by one. Growing into the first one's room would open a gap and leave the
rest idle, so a growth waits this long for seats that are leaving."""

LEAST_RECONSIDER_SECONDS = 60
MOST_AT_ONCE = 128
"""Jobs that are weighed against each other. The rest get what is left, in order."""


class Growth:
    def __init__(self, decisions: Decisions, guard: Guard) -> None:
        self._decisions = decisions
        self._prospects = decisions.prospects
        self._policy = decisions.prospects.policy
        self._ledger = decisions.ledger
        self._cluster = decisions.ledger.cluster
        self._now = decisions.now
        self._guard = guard

    def rebalance(self, workloads: Iterable[Workload]) -> None:
        """Moves workers within a queue, as the policy likes."""
        for workload in self._in_order(workloads):
            if self._may_grow(workload) and not self._decisions.has_grown(workload):
                self._rebalance(workload)

    def divide(self, workloads: Iterable[Workload]) -> None:
        """By the policy's own division, which holds within a queue."""
        growers = self._in_order(w for w in workloads if self._may_grow(w) and self._room(w))
        del growers[MOST_AT_ONCE:]
        if len(growers) > 1 and len({workload.demand.queue for workload in growers}) == 1:
            self._divide(growers)

    def has_room_for(self, workload: Workload) -> bool:
        return self._room(workload) > 0

    def cramped(self, workloads: Iterable[Workload]) -> list[Workload]:
        """Those at their minimum that there is room to grow, by rank."""
        least = (w for w in workloads if w.target == w.demand.minimum and self._may_grow(w))
        return self._in_order(filter(self._room, least))[:MOST_AT_ONCE]

    def precede(self, superiors: list[Workload], waiter: Workload) -> None:
        """Each has one chance in a plan, and is then taken off the list."""
        for workload in list(superiors):
            size = self._policy.size_before(workload, waiter, self._now)
            size = min(size, self._prospects.ceiling(workload))
            if workload.target < size and self._may_grow(workload):
                superiors.remove(workload)
                self._take_free_room(workload, self._least(workload), size)

    @blames
    def grow(self, workload: Workload, up_to_standing: float | None) -> bool:
        """With a standing, other queues are waiting. Says whether jobs like it have any hope."""
        if not self._may_grow(workload):
            return True
        demand, size, queues = workload.demand, workload.target, self._cluster.queues
        step, limit = demand.size_above(size), self._prospects.ceiling(workload)
        may_claim = queues.defined and not self._decisions.has_grown(workload)
        if may_claim and self._claim(workload, step):
            return True
        if not self._room(workload):
            workload.growth_held_since = workload.put_off_since = None
            return bool(queues.defined) and step > size + 1
        if up_to_standing is None:
            self._take_free_room(workload, self._least(workload), limit)
        else:
            requests = demand.worker.footprint.requests
            fair = size + queues.pods_until(demand.queue, requests, up_to_standing)
            self._take_free_room(workload, step, max(step, int(min(limit, fair))))
        return True

    def _in_order(self, workloads: Iterable[Workload]) -> list[Workload]:
        return sorted(workloads, key=lambda w: (self._policy.rank(w), w.name, w.uid))

    def _may_grow(self, workload: Workload) -> bool:
        rested = workload.resizable and workload.gap_end <= self._now
        return (
            (self._decisions.has_grown(workload) or (rested and not workload.lacks_members))
            and workload.target < self._prospects.ceiling(workload)
            and workload not in self._ledger.agenda.expectant
        )

    def _least(self, workload: Workload) -> int:
        if self._decisions.has_grown(workload):
            return workload.demand.size_above(workload.target)
        since = self._now if workload.put_off_since is None else workload.put_off_since
        patient = self._now < since + workload.demand.gap and len(self._ledger.agenda.running) > 1
        return self._policy.least_growth(workload, self._now, patient)

    @blames
    def _room(self, workload: Workload) -> int:
        """For how many more workers there is, or soon will be."""
        cluster, demand = self._cluster, workload.demand
        if self._ledger.leaving:
            return self._prospects.room_to_come(demand.worker)
        room = room_for(cluster, demand.worker)
        if room.total and cluster.objection(demand.seat(workload.target, None)):
            return 0
        return room.total

    @blames
    def _rebalance(self, workload: Workload) -> None:
        demand = workload.demand
        unaided = workload.target + self._room(workload)
        if unaided < demand.maximum:
            least = max(self._least(workload), demand.size_above(unaided))
            if least <= demand.maximum and self._prospects.has_donor(workload, least):
                self._claim(workload, least)

    def _claim(self, workload: Workload, least: int) -> bool:
        prospects = self._prospects
        if not prospects.might_fit(workload, least):
            return False
        offer = prospects.best_offer(workload, least, prospects.ceiling(workload))
        if offer is None or not offer.remedy.freed:
            return False
        if not all(r.allows(self._cluster, workload.demand, offer) for r in self._bounds(workload)):
            return False
        self._decisions.make_room(workload, offer)
        return True

    def _divide(self, growers: Sequence[Workload]) -> None:
        least = {workload: self._least(workload) for workload in growers}
        with Transaction(self._cluster) as tx:
            tx.lift(self._ledger.leaving)
            sizes = self._policy.divide(least, FreeCapacity(self._cluster))
        for workload, size in sizes.items():
            self._take_free_room(workload, least[workload], size)

    def _bounds(self, workload: Workload) -> list[Reservation]:
        """Held room need not lie idle, where the job that it is held for can take it back."""
        demand = workload.demand

        def can_take_back(holder: Workload) -> bool:
            return (
                demand.elastic
                and holder.demand.may_displace
                and holder.demand.queue == demand.queue
            )

        if all(map(can_take_back, self._ledger.agenda.guarded)):
            return []
        return [r for r in self._guard.restraints(workload) if not can_take_back(r.workload)]

    def _take_free_room(self, workload: Workload, least: int, limit: int) -> None:
        cluster, demand, size = self._cluster, workload.demand, workload.target
        held_since, workload.growth_held_since = workload.growth_held_since, None
        held_since = self._now if held_since is None else held_since
        if min(limit, size + self._room(workload)) < least:
            self._reconsider_later(workload)
            return
        bounds = self._bounds(workload)
        if any(reservation.shares_account(cluster, demand) for reservation in bounds):
            return
        patient = (
            not self._decisions.has_grown(workload) and self._now < held_since + GROWTH_PATIENCE
        )
        later: Placement = {}
        with self._guard.holding(bounds):
            if patient and self._ledger.leaving:
                with Transaction(cluster) as tx:
                    tx.lift(self._ledger.leaving)
                    later = extend(tx, workload, limit, self._policy.score)
            with Transaction(cluster) as tx:
                seats = extend(tx, workload, limit, self._policy.score)
                if len(seats) >= max(len(later), least - size):
                    tx.commit()
        if size + max(len(seats), len(later)) < least:
            self._reconsider_later(workload)
            return
        if len(seats) < len(later):
            workload.growth_held_since = held_since if seats else None  # else it forgoes nothing
            self._decisions.pencil(workload, later)
        else:
            self._decisions.grant(workload, seats)

    def _reconsider_later(self, workload: Workload) -> None:
        """If it was the policy that found the growth too small. Patience lasts for one gap, and
        the older a job is, the longer it is expected to go on."""
        if self._least(workload) <= workload.demand.size_above(workload.target):
            return
        if workload.put_off_since is None:
            workload.put_off_since = self._now
        if (when := workload.put_off_since + workload.demand.gap) <= self._now:
            when = self._now + max(LEAST_RECONSIDER_SECONDS, workload.progress.age(self._now) / 4)
        self._ledger.agenda.set_alarm(workload, when)
