"""Replaces the pods that running workloads have lost, before new work of any priority."""

from malleo.scheduling.cycle.passes import Pass
from malleo.scheduling.cycle.state import CycleState


def replace_lost_pods(cycle: CycleState) -> None:
    for workload in cycle.changed:
        if workload not in cycle.queues.pending and (workload.pending or workload.pending_optional):
            cycle.explain(workload, None)
    depleted = cycle.queues.depleted
    depleted = depleted if cycle.is_full else depleted.intersection(cycle.changed)
    if depleted and not cycle.stopped:
        in_order = sorted(depleted, key=cycle.service_order)
        entries = [cycle.queues.pending.entries[each] for each in in_order]
        current = Pass(cycle, lambda _: cycle.queues.retries.among(depleted))
        cursor = current.cursor(entries)
        while not cycle.should_stop() and (entry := cursor.peek()):
            if current.admit(cursor, entry.workload):
                cursor.advance()
