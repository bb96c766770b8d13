"""Finds the pods that are slow to leave and keep a queue from its guarantee."""

from collections import Counter
from collections.abc import Iterable

from malleo.scheduling.fairshare.tree import NO_QUEUE, weigh
from malleo.scheduling.model.workload import Reason, Workload
from malleo.scheduling.placement.filters import unsuitable
from malleo.scheduling.placement.node_index import freed_by, room_for
from malleo.scheduling.state.cluster import Allocation
from malleo.scheduling.state.ledger import Ledger

_FOR_ROOM = Reason.WAITING_FOR_ROOM, Reason.INSUFFICIENT_RESOURCES


def reclaimed(ledger: Ledger, seats: Iterable[Allocation]) -> dict[Allocation, Workload]:
    """Those of the seats that are borrowed and needed back, each with a workload that waits."""
    cluster, queues = ledger.cluster, ledger.cluster.queues
    borrowed = [
        seat
        for seat in seats
        if seat.node in cluster.nodes and queues[_queue(seat)].borrows(queues.used[_queue(seat)])
    ]
    return {
        seat: waiter
        for waiter in (ledger.agenda.waiting if borrowed and queues.defined else ())
        if _waits_within_guarantee(ledger, waiter)
        for seat in _needed(ledger, waiter, borrowed)
    }


def _waits_within_guarantee(ledger: Ledger, waiter: Workload) -> bool:
    demand, queues = waiter.demand, ledger.cluster.queues
    if not (demand.may_displace and waiter.wait and waiter.wait.reason in _FOR_ROOM):
        return False
    used = Counter(queues.used[demand.queue])
    for seat in waiter.promise.seats.values() if waiter.promise else ():
        used -= weigh(seat.footprint.requests)
    return queues[demand.queue].covers(used, demand.weight(waiter.missing(waiter.required_size)))


def _needed(ledger: Ledger, waiter: Workload, borrowed: list[Allocation]) -> list[Allocation]:
    cluster, lacking = ledger.cluster, waiter.lacking(waiter.required_size)
    usable = [
        seat
        for seat in borrowed
        if _queue(seat) != waiter.demand.queue
        and not all(unsuitable(cluster.nodes[seat.node or ""], shape) for shape, _ in lacking)
    ]
    if waiter.promise:
        return [seat for seat in usable if seat in waiter.promise.awaited]
    takeable = (s for other in ledger.agenda.yielding for s in other.seats.values() if not s.firm)
    freed = freed_by(cluster, [*usable, *ledger.leaving, *takeable])
    fits = all(room_for(cluster, shape).total_without(freed) >= len(m) for shape, m in lacking)
    return usable if fits else []


def _queue(seat: Allocation) -> str:
    return seat.queue or NO_QUEUE
