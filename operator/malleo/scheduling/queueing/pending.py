"""Keeps the agenda true, and finds whom the changes since the last plan can affect."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

from malleo.scheduling.cycle.blame import blames
from malleo.scheduling.model.workload import Workload
from malleo.scheduling.policies.interface import Policy
from malleo.scheduling.queueing.workload_queue import Rank, WorkloadQueue
from malleo.scheduling.state.ledger import Ledger


@dataclass(frozen=True, slots=True)
class WorkSet:
    """What one plan has to look at."""

    singled_out: list[Workload]
    """Those that have changed or need care, by rank."""
    waiting: WorkloadQueue
    growing: WorkloadQueue
    whole: bool
    """Whether those are the whole lines."""


def take_docket(ledger: Ledger, now: float, policy: Policy) -> WorkSet:
    agenda = ledger.agenda
    _write_off_overdue_seats(ledger, now)
    changed, ledger.changed = ledger.changed, set()
    changed.update(ledger.workloads[uid] for uid in agenda.take_alarms(now))
    whole = ledger.room_changed or bool(agenda.expectant)
    for workload in changed:
        file(ledger, workload, now, policy)
        can_shrink = workload.has_surplus and workload.gap_end <= now
        whole = whole or can_shrink or workload.may_be_evicted or workload in agenda.guarded
    if ledger.cluster.queues.defined:  # any pod or gap can tip a share or a guarantee
        whole = whole or bool(changed) or ledger.pods_arrived
    if ledger.pods_arrived:
        changed |= agenda.sociable
    if whole:
        changed |= agenda.expectant | agenda.depleted
    ledger.room_changed = ledger.pods_arrived = False
    agenda.expectant.clear()
    ranked = sorted(changed, key=lambda w: (-w.demand.priority, policy.rank(w), w.name, w.uid))
    if whole:
        return WorkSet(ranked, agenda.waiting, agenda.growing, whole)
    return WorkSet(ranked, agenda.waiting.only(ranked), agenda.growing.only(ranked), whole)


@blames
def file(ledger: Ledger, workload: Workload, now: float, policy: Policy) -> None:
    """Puts it in the lines that it belongs in, until it changes or its alarm rings."""
    agenda, demand = ledger.agenda, workload.demand
    if workload.target and workload.progress.started_at is None:
        workload.progress.start(now)
    if not workload.target or workload.estimate is None or demand.estimate is not None:
        workload.estimate = ledger.history.estimate(demand)
    rank = policy.rank(workload)
    waits = workload.evicted_for is None and workload.lacks_members
    resting = workload.resizable and workload.gap_end > now
    grows = workload.resizable and not resting and not waits and workload.target < demand.maximum
    if not waits:
        agenda.guarded.pop(workload, None)
    agenda.forecasts.pop(workload, None)

    alike = likeness(workload) if waits else None
    _file_if(waits, agenda.waiting, workload, rank, alike)
    _file_if(grows, agenda.growing, workload, rank, _growth_likeness(workload) if grows else None)
    yields = workload.may_be_evicted or (demand.elastic and workload.target > demand.minimum)
    _file_if(yields, agenda.yielding, workload, rank, None)
    if workload.seats:
        agenda.file_running(workload, now)
    else:
        agenda.running.drop(workload)
    _mark(agenda.depleted, workload, waits and workload.is_depleted)
    sociable = (waits or grows) and any(shape.needs_company for shape in demand.shapes)
    _mark(agenda.sociable, workload, sociable)

    starves_at = math.inf
    if policy.guard and waits and not workload.target:
        starves_at = workload.submitted + policy.guard.patience
    _file_if(starves_at <= now, agenda.starving, workload, (workload.submitted,), alike)
    for when in (starves_at, workload.gap_end if resting else now, policy.review_at(workload, now)):
        if when > now:
            agenda.set_alarm(workload, when)


def likeness(workload: Workload) -> Hashable:
    """Waiting workloads with the same one get the same answer."""
    alone = workload.target or workload.demand.replaces or workload.demand.minds_neighbours
    return workload.uid if alone else workload.demand.likeness


def _growth_likeness(workload: Workload) -> Hashable:
    demand = workload.demand
    confined = demand.minds_neighbours or (demand.topology and demand.topology.required)
    return workload.uid if confined else (demand.worker.likeness, demand.may_displace)


def _file_if(
    belongs: bool, line: WorkloadQueue, workload: Workload, rank: Rank, key: Hashable
) -> None:
    if belongs:
        line.file(workload, rank, key)
    else:
        line.drop(workload)


def _mark(members: set[Workload], workload: Workload, belongs: bool) -> None:
    (members.add if belongs else members.discard)(workload)


def _write_off_overdue_seats(ledger: Ledger, now: float) -> None:
    """Nobody waits for good on a pod that does not go."""
    if overdue := [s for s in ledger.leaving if s.leaves_by is not None and s.leaves_by <= now]:
        ledger.leaving.difference_update(overdue)
        ledger.room_changed = True
