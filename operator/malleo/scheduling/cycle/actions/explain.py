"""Finds out why workloads wait, once a plan's decisions are made."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import replace

from malleo.scheduling.cycle import diagnosis as waiting
from malleo.scheduling.cycle.backfill import Guard
from malleo.scheduling.cycle.blame import blames
from malleo.scheduling.cycle.state import Decisions
from malleo.scheduling.model.workload import PendingReason, Workload
from malleo.scheduling.placement.gang import PlacementFailure
from malleo.scheduling.queueing.pending import WorkSet, likeness

FEW = 16
SWEEP_SECONDS = 10
"""When more than a few wait, only the newcomers are told at once, and the rest this often."""


def explain_waits(decisions: Decisions, guard: Guard, docket: WorkSet) -> float:
    """Says when it has to be called again."""
    agenda, now = decisions.ledger.agenda, decisions.now
    if docket.whole and agenda.unexplained_since is None:
        agenda.unexplained_since = now
    since = math.inf if agenda.unexplained_since is None else agenda.unexplained_since
    newly_guarded = (holder for holder, when in agenda.guarded.items() if when == now)
    due: Iterable[Workload] = [*docket.singled_out, *newly_guarded]
    if since + (SWEEP_SECONDS if len(agenda.waiting) > FEW else 0) <= now:
        due, agenda.unexplained_since, since = agenda.waiting, None, math.inf

    known: dict[Hashable, PendingReason | None] = {}
    for workload in due:
        if workload not in agenda.waiting or workload in agenda.expectant:
            continue
        demand, holders = workload.demand, tuple(r.workload for r in guard.restraints(workload))
        unique = decisions.ledger.cluster.repellent or workload in agenda.guarded
        key = (
            workload.uid if unique else (demand.priority, demand.queue, likeness(workload), holders)
        )
        if key not in known:
            known[key] = _why(decisions, workload, holders)
        if (wait := known[key]) and (wait != workload.wait or workload in agenda.guarded):
            rank = decisions.prospects.policy.rank(workload)
            decisions.explain(
                workload, replace(wait, rank=rank, reserved=workload in agenda.guarded)
            )
    return since + SWEEP_SECONDS


@blames
def _why(
    decisions: Decisions, workload: Workload, holders: Iterable[Workload]
) -> PendingReason | None:
    """None if it fits after all, thanks to a later decision. The next plan admits it."""
    prospects, size = decisions.prospects, workload.required_size
    never = waiting.never_fits(decisions.ledger, workload, prospects.policy.score)
    outcome = prospects.attempt(workload, size, ())
    if not isinstance(outcome, PlacementFailure):
        return waiting.behind(holders) if holders else None
    if holders and not never and prospects.best_offer(workload, size, size):
        return waiting.behind(holders)
    wait = never or waiting.diagnose(prospects, workload, outcome, decisions.promised_seats())
    mixed = workload.demand.each and len(workload.demand.at_minimum) > 1
    sure = outcome.member >= 0 and not (holders or mixed or workload.is_depleted or workload.target)
    return replace(wait, fitting=outcome.workers) if sure and outcome.workers else wait
