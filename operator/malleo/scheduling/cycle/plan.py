"""The planning cycle: keep promises, then serve each workload in turn."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from malleo.scheduling.cycle.actions.admit import Admission, Outcome
from malleo.scheduling.cycle.actions.explain import explain_waits
from malleo.scheduling.cycle.actions.grow import GROWTH_PATIENCE, Growth
from malleo.scheduling.cycle.backfill import Guard
from malleo.scheduling.cycle.state import Decisions, Plan
from malleo.scheduling.model.workload import Workload
from malleo.scheduling.policies.interface import Policy
from malleo.scheduling.preemption.search import Prospects
from malleo.scheduling.queueing.pending import file, take_docket
from malleo.scheduling.queueing.workload_queue import Cursor, WorkloadQueue
from malleo.scheduling.state.holder_pods import dismiss_idle
from malleo.scheduling.state.ledger import Ledger

MOST_RIVALS = 32
"""Of jobs that are alike, only so many of the first in rank have room divided among them."""
MOST_CLAIMANTS = 3
"""And only so many take from other jobs, or go before those that wait, in one plan."""

Turn = Callable[[Cursor, float | None], None]
"""Serves the head, up to the standing of the next queue."""


def plan(ledger: Ledger, now: float, policy: Policy, explain: bool = True) -> Plan:
    """Without `explain`, it decides the same and saves itself saying why workloads wait."""
    return _Cycle(ledger, now, policy).run(explain)


class _Cycle:
    def __init__(self, ledger: Ledger, now: float, policy: Policy) -> None:
        self.ledger = ledger
        self.queues = ledger.cluster.queues
        self.now = now
        self.policy = policy
        dismiss_idle(ledger, now)
        self.docket = take_docket(ledger, now, policy)
        self.decisions = Decisions(Prospects(ledger, now, policy))
        self.guard = Guard(self.decisions, policy.guard)
        self.admission = Admission(self.decisions, self.guard)
        self.growth = Growth(self.decisions, self.guard)

    def run(self, explain: bool) -> Plan:
        singled_out = self.docket.singled_out
        for workload in singled_out:
            if workload.resizable:
                self.obey_bounds(workload)
        owed = [workload for workload in singled_out if workload.promise is not None]
        for workload in owed:
            if workload.promise is not None:
                self.admission.keep_promise(workload, workload.promise, owed)
        for workload in singled_out:
            if workload.is_depleted or (workload.wait and not workload.lacks_members):
                self.admission.complete(workload)
        if self.queues.defined:
            self.honour_guarantees()
        self.serve()
        if self.policy.admits_first and (self.docket.growing or self.decisions.plan.changed):
            self.share_out()
        return self.close(explain)

    def obey_bounds(self, workload: Workload) -> None:
        """Its owner may have edited them."""
        if 0 < (size := workload.demand.size_within(workload.target)) < workload.target:
            self.decisions.shrink(workload, size, None)

    def honour_guarantees(self) -> None:
        for priority in sorted(self.docket.waiting.levels, reverse=True):
            turns = Cursor(self.docket.waiting.at(priority))
            while turns:
                demand = turns.head.demand
                need = demand.weight(range(-len(demand.fixed), demand.minimum))
                covered = self.queues[demand.queue].covers(self.queues.used[demand.queue], need)
                if covered and not turns.head.seats:
                    _move_on(turns, self.admission.complete(turns.head))
                elif covered:
                    turns.advance()
                else:
                    turns.skip_group()

    def serve(self) -> None:
        """By falling priority. Unless the policy admits first, jobs grow in the same turn."""
        waiting, starving = self.docket.waiting, self.ledger.agenda.starving
        lines = [waiting] if self.policy.admits_first else [waiting, *self.growing()]
        for priority in sorted({p for line in (*lines, starving) for p in line.levels})[::-1]:
            queues = Cursor.by_queue(group for line in lines for group in line.at(priority))
            guarded = {
                queue: self.guard.candidates(priority, queue, queues.setdefault(queue, Cursor()))
                for queue in {group[0].workload.demand.queue for group in starving.at(priority)}
            }
            turn: Turn = self.admit_and_grow
            if self.policy.admits_first:
                turn = partial(
                    self.admit_after,
                    self.growth.cramped(self.rivals(MOST_CLAIMANTS, above=priority)),
                )
            self.by_standing(queues, turn, guarded)

    def share_out(self) -> None:
        heads = (
            entry for group in self.docket.growing.groups() for entry in group[:MOST_CLAIMANTS]
        )
        self.growth.rebalance(entry.workload for entry in heads)
        self.growth.divide(self.rivals(MOST_RIVALS))
        lines = self.growing()
        for priority in sorted({p for line in lines for p in line.levels}, reverse=True):
            groups = (group[:MOST_RIVALS] for line in lines for group in line.at(priority))
            self.by_standing(Cursor.by_queue(groups), self.grow, {})
        crowded = any(len(group) > MOST_RIVALS for group in self.docket.growing.groups())
        if crowded and any(w in self.docket.growing for w in self.decisions.plan.changed):
            self.ledger.room_changed = True  # so that the next plan turns to those behind

    def by_standing(
        self,
        queues: dict[str, Cursor],
        turn: Turn,
        guarded: Mapping[str, Iterator[Workload | None]],
    ) -> None:
        """The queue that stands lowest is served until it has caught up with the next."""
        while queues:
            queue, *others = sorted(queues, key=self.standing) if len(queues) > 1 else queues
            if queue in guarded and (starving := next(guarded[queue], None)):
                self.admission.complete(starving)
            elif queues[queue]:
                turn(queues[queue], self.queues.standing(others[0]) if others else None)
            else:
                del queues[queue]
            if not queues.get(queue, True) and queue not in guarded:
                del queues[queue]

    def standing(self, queue: str) -> tuple[float, str]:
        return self.queues.standing(queue), queue

    # Turns.

    def admit_after(self, superiors: list[Workload], turns: Cursor, _: float | None) -> None:
        self.growth.precede(superiors, turns.head)
        _move_on(turns, self.admission.complete(turns.head))

    def admit_and_grow(self, turns: Cursor, up_to_standing: float | None) -> None:
        workload, size = turns.head, turns.head.target
        if (outcome := self.admission.complete(workload)) is not Outcome.WHOLE:
            _move_on(turns, outcome)
        elif workload.target == size:
            self.grow(turns, up_to_standing)

    def grow(self, turns: Cursor, up_to_standing: float | None) -> None:
        workload, size = turns.head, turns.head.target
        hope = self.growth.grow(workload, up_to_standing)
        if not hope and workload in self.docket.growing:
            turns.skip_group()
        elif workload.target == size:
            turns.advance()

    def growing(self) -> list[WorkloadQueue]:
        """With those that this plan has given room, which are not yet filed."""
        fresh = WorkloadQueue()
        for workload in self.decisions.plan.changed:
            if workload.target < workload.demand.maximum:
                fresh.file(workload, self.policy.rank(workload), workload.uid)
        return [self.docket.growing, fresh]

    def rivals(self, most: int, above: float = -math.inf) -> set[Workload]:
        line = self.docket.growing
        groups = (group for p in line.levels if p > above for group in line.at(p))
        groups = (group for group in groups if self.growth.has_room_for(group[0].workload))
        fresh = {w for w in self.decisions.plan.changed if w.demand.priority > above}
        return fresh.union(entry.workload for group in groups for entry in group[:most])

    def close(self, explain: bool) -> Plan:
        ledger, plan = self.ledger, self.decisions.plan
        for workload in plan.changed:
            workload.just_shrunk, workload.put_off_since = False, None
            file(ledger, workload, self.now, self.policy)
        deadlines = [self.guard.close(self.docket.whole)]
        if explain:
            deadlines.append(explain_waits(self.decisions, self.guard, self.docket))
        if pencilled := self.decisions.pencilled:
            ledger.cluster.remove(*pencilled)
        plan.again_at = _earliest([*deadlines, *self.deadlines()])
        return plan

    def deadlines(self) -> Iterator[float]:
        agenda = self.ledger.agenda
        yield agenda.next_alarm()
        for workload in agenda.expectant:
            if workload.growth_held_since is not None:
                yield workload.growth_held_since + GROWTH_PATIENCE
        if agenda.expectant:
            yield from (s.leaves_by for s in self.ledger.leaving if s.leaves_by is not None)


def _move_on(turns: Cursor, outcome: Outcome) -> None:
    if outcome is Outcome.REFUSED:
        turns.skip_group()
    elif outcome is Outcome.HELD_BACK:
        bar = math.inf if turns.head.estimate is None else turns.head.estimate
        turns.advance(lambda other: other.estimate is not None and other.estimate < bar)
    else:
        turns.advance()


def _earliest(times: Iterable[float]) -> float | None:
    return None if (time := min(times)) == math.inf else time
