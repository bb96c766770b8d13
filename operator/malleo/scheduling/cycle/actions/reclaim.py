"""Admits the workloads that are within their queue's guarantee, before those of any priority."""

from malleo.scheduling.cycle.passes import Pass
from malleo.scheduling.cycle.state import CycleState
from malleo.scheduling.queueing.workload_queue import Cursor


def reclaim_guarantees(cycle: CycleState) -> None:
    tree, queues = cycle.cluster.queues, cycle.queues
    if cycle.stopped or not (names := tree.guaranteed & tree.root.children.keys()):
        return
    if cycle.uses_shortlists:
        queues.index_guarantees(names)
    current = Pass(cycle, lambda slots: slots.guaranteed)
    cursor = Cursor(current.in_order(cycle.pending))
    while not cycle.should_stop() and (entry := cursor.peek()):
        workload, own = entry.workload, tree[entry.workload.spec.queue]
        if not own.queue.covers(own.used, workload.spec.minimum_usage):
            cursor.skip_group()
        elif workload.allocations or current.admit(cursor, workload):
            cursor.advance()
