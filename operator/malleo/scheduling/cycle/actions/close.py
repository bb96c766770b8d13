"""Brings the queues up to date with the cycle's own decisions."""

from malleo.scheduling.cycle import backfill
from malleo.scheduling.cycle.state import CycleState


def close(cycle: CycleState) -> None:
    queues = cycle.queues
    for workload in cycle.plan.changed:
        cycle.current = workload
        cycle.ledger.decline_growth(workload, None)
        queues.update(workload, cycle.now)
        queues.work.changed.discard(workload)
    backfill.charge_idle_budget(cycle)
    if cycle.stopped:
        queues.work.retry_all()
