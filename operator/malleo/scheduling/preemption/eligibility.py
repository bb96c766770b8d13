"""Who may be made to give way to a workload, and how far. There are three grounds.

Priority    For its minimum, it shrinks its equals and inferiors and evicts its inferiors. Beyond
            that it shrinks those of its own queue, as far as the policy likes.
Guarantee   Within its queue's guarantee, it shrinks and evicts borrowers of any priority.
Fairness    It shrinks equals and inferiors in a queue that stands higher than its own then will.
            Each such move makes the shares more equal, so the moves come to an end.

Between equals in different queues fairness replaces priority, unless the workload's queue has
nothing at all. Only a guarantee can take a queue below its own.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property, partial

from malleo.scheduling.fairshare.tree import weigh
from malleo.scheduling.model.workload import Workload
from malleo.scheduling.policies.interface import Policy
from malleo.scheduling.state.cluster import Allocation
from malleo.scheduling.state.ledger import Ledger


class VictimRules:
    """Make one while the leaving seats are lifted, so that it sees the shares as they will be."""

    def __init__(
        self,
        ledger: Ledger,
        claimant: Workload,
        size: int,
        others: Sequence[Workload],
        policy: Policy,
        now: float,
    ) -> None:
        """`others` are in the order in which they give way."""
        self._ledger = ledger
        self._queues = ledger.cluster.queues
        self._demand = demand = claimant.demand
        self._claimant, self._size = claimant, size
        self._essential = size <= demand.minimum
        self._wish = partial(policy.floor, claimant=claimant, size=size, now=now)
        self._used = dict(self._queues.used[demand.queue])
        self._left: dict[str, Counter[str]] = {}
        """What each queue would still use after all the shrinks that are allowed."""

        shrinkable = (w for w in others if w.has_surplus and w not in ledger.agenda.depleted)
        floors = ((victim, self._floor(victim)) for victim in shrinkable)
        self.floors = {victim: floor for victim, floor in floors if floor < victim.target}
        """The least size that each workload may be shrunk to."""
        self.preemptible = [w for w in others if w.is_evictable and self._has_grounds([w])]

    @cached_property
    def _need(self) -> Counter[str]:
        return self._demand.weight(self._claimant.missing(self._size))

    @cached_property
    def _guaranteed(self) -> bool:
        name = self._demand.queue
        return self._queues[name].covers(self._used, self._need)

    @cached_property
    def _standing(self) -> float:
        return self._queues.standing(self._demand.queue, Counter(self._used) + self._need)

    def may_evict(self, victims: Sequence[Workload]) -> bool:
        return self._has_grounds(victims) and not self.budgets_against(victims)

    def budgets_against(self, victims: Sequence[Workload]) -> list[str]:
        seats = [seat for victim in victims for seat in self._staying(victim.seats.values())]
        budgets = self._ledger.budgets.values()
        return [budget.name for budget in budgets if budget.forbids(seats, self._ledger.leaving)]

    def _floor(self, victim: Workload) -> int:
        demand, theirs = self._demand, victim.demand
        if theirs.queue == demand.queue:
            least = self._wish(victim) if theirs.priority <= demand.priority else victim.target
            return theirs.size_above(least - 1) if least <= theirs.maximum else victim.target
        size = victim.target
        while smaller := theirs.size_within(size - 1):
            before = self._left_to(theirs.queue)
            after = before - theirs.weight(range(smaller, size))
            if not self._may_shrink(victim, before, after):
                break
            self._left[theirs.queue], size = after, smaller
        return size

    def _may_shrink(self, victim: Workload, before: Counter[str], after: Counter[str]) -> bool:
        queue = self._queues[victim.demand.queue]
        if self._guaranteed and queue.borrows(before):
            return True
        lead = self._demand.priority - victim.demand.priority
        if lead < 0 or not queue.is_served(after):
            return False
        if self._essential and (lead > 0 or not any(self._used.values())):
            return True
        return self._queues.standing(queue.name, before) > self._standing

    def _has_grounds(self, victims: Sequence[Workload]) -> bool:
        left: dict[str, Counter[str]] = {}
        for victim in victims:
            outranked = self._essential and victim.demand.priority < self._demand.priority
            queue = self._queues[victim.demand.queue]
            if queue.name == self._demand.queue:
                if not outranked:
                    return False
                continue
            before = left.get(queue.name, self._left_to(queue.name))
            floor = self.floors.get(victim, victim.target)
            kept = self._staying(seat for member, seat in victim.seats.items() if member < floor)
            after = before - sum((weigh(seat.footprint.requests) for seat in kept), Counter())
            reclaimed = self._guaranteed and queue.borrows(before)
            if not reclaimed and not (outranked and queue.is_served(after)):
                return False
            left[queue.name] = after
        return True

    def _left_to(self, queue: str) -> Counter[str]:
        if queue not in self._left:
            self._left[queue] = Counter(self._queues.used[queue])
        return self._left[queue]

    def _staying(self, seats: Iterable[Allocation]) -> Iterable[Allocation]:
        return (seat for seat in seats if seat not in self._ledger.leaving)
