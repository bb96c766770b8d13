"""Admits the workloads that are within their queue's guarantee, before those of any priority."""

from malleo.scheduling.cycle.passes import Pass
from malleo.scheduling.cycle.state import CycleState


def reclaim_guarantees(cycle: CycleState) -> None:
    tree, queues = cycle.cluster.queues, cycle.queues
    names = tree.guaranteed & tree.root.children.keys()
    if not (covered := [w for name in names for w in queues.within_guarantee(name)]):
        return
    current = Pass(cycle, among=covered)
    chosen = covered if current.members is None else current.members
    entries = filter(None, map(cycle.pending.entries.get, chosen))
    cursor = current.cursor(sorted(entries, key=lambda entry: (-entry.group[0], entry)))
    while not cycle.should_stop() and (entry := cursor.peek()):
        workload, own = entry.workload, tree[entry.workload.spec.queue]
        if not own.queue.covers(own.used, workload.spec.minimum_usage):
            cursor.skip_group()
        elif workload.allocations or current.admit(cursor, workload):
            cursor.advance()
