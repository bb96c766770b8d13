"""When and where a waiting workload is expected to start, and what others may take meanwhile.

As in EASY backfilling, running workloads are taken to end in the order of their estimates. Others
may pass if they are expected to end before the horizon, or leave the workload's seats alone.
"""

import heapq
import math
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from operator import itemgetter

from malleo.scheduling.cycle.state import Decisions
from malleo.scheduling.model.devices import GPU, WHOLE, WHOLE_GPU, GpuFraction
from malleo.scheduling.model.pods import Amounts, PodInfo
from malleo.scheduling.model.progress import LEAST_UNKNOWN_SECONDS
from malleo.scheduling.model.workload import Placement, Workload, WorkloadSpec
from malleo.scheduling.placement.gang import PlacementFailure, affordable, still_fit
from malleo.scheduling.placement.node_index import room_for
from malleo.scheduling.preemption.search import Proposal, Prospects
from malleo.scheduling.preemption.victims import first, seats_of
from malleo.scheduling.state.cluster import Allocation, Cluster
from malleo.scheduling.state.transaction import Transaction

FEW = 100
"""So many running workloads can all be looked at in every plan."""

_Ending = tuple[tuple[float, str], Iterable[Allocation]]
"""When some seats are expected to go, with a name to break ties."""


@dataclass(frozen=True, slots=True)
class Reservation:
    workload: Workload
    horizon: float
    seats: Placement
    counted: list[Allocation]
    """The seats that are expected to have gone by then."""
    spare: dict[str, Amounts]
    """What will then be left on its nodes. It has none while a quota or a queue holds it back."""
    slack: int
    """How many more of its workers would then fit. With none, it cannot move to other seats."""

    def shares_account(self, cluster: Cluster, other: WorkloadSpec) -> bool:
        """Whether that could use up a quota or a queue that this needs."""
        own, namespace = self.workload.demand, self.workload.namespace
        if other.queue == own.queue and own.queue in cluster.queues.defined:
            return True
        same = other.worker.footprint.namespace == namespace
        return same and bool(cluster.quotas[namespace].quotas)

    def allows(self, cluster: Cluster, passer: WorkloadSpec, offer: Proposal) -> bool:
        """Whether it could still start in time, if the passer took the offer for good."""
        taken: Counter[tuple[str, str]] = Counter()
        for seat in offer.seats.values():
            if seat.node in self.spare:
                taken.update({(seat.node, r): n for r, n in seat.footprint.requests.items()})
        if any(n > self.spare[node].get(resource, 0) for (node, resource), n in taken.items()):
            return False
        intricate = (
            cluster.shares or passer.minds_neighbours or self.workload.demand.minds_neighbours
        )
        if not (self.spare and intricate) and not self.shares_account(cluster, passer):
            return True
        with Transaction(cluster) as tx:
            tx.lift(chain(self.counted, offer.remedy.freed))
            tx.take(*offer.seats.values())
            return still_fit(tx, self.workload.demand, self.seats)

    def holds(self, cluster: Cluster) -> Iterator[Allocation]:
        """Stand-in seats that steer placements away from what it needs of the free room."""
        for name, spare in self.spare.items():
            node = cluster.nodes[name]
            needed = {r: cluster.free(node, r) - amount for r, amount in spare.items()}
            if held := {r: amount for r, amount in needed.items() if amount > 0 and r != GPU}:
                yield Allocation(PodInfo("", held), name, promised=True)
        for member, seat in self.seats.items() if self.spare else ():
            if seat.device or self.workload.demand.shape(member).minds_neighbours:
                pod = replace(seat.footprint, requests={}, charges={})
                yield Allocation(pod, seat.node, promised=True, device=seat.device)
        if any(WHOLE_GPU in seat.footprint.requests for seat in self.seats.values()):
            draining = {
                (s.node, s.device) for s in self.counted if s.device and s.node in self.spare
            }
            for node_name, device in draining:
                pod = PodInfo("", {}, share=GpuFraction(WHOLE))
                yield Allocation(pod, node_name, promised=True, device=device)


def forecast(
    decisions: Decisions, workload: Workload, since: float, closed: Container[str | None]
) -> Reservation | None:
    """None if it would not fit even once all of Malleo's work had ended, bar the closed nodes'."""
    prospects, cluster = decisions.prospects, decisions.ledger.cluster
    size, most = workload.demand.minimum, FEW
    while (found := _soonest(decisions, workload, since, closed, most)) is None:
        if most >= len(decisions.ledger.agenda.running):
            return None
        most *= 8
    horizon, counted = found
    with Transaction(cluster) as tx:
        tx.lift(counted)
        seats = prospects.place(tx, workload, size)
        assert not isinstance(seats, PlacementFailure)
        nodes = [cluster.nodes[name] for name in {seat.node for seat in seats.values()} if name]
        spare: dict[str, Amounts] = {
            node.name: {resource: cluster.free(node, resource) for resource in node.allocatable}
            for node in nodes
        }
        slack = room_for(cluster, workload.demand.worker).total
    bounded = cluster.is_bounded(workload.namespace, workload.demand.queue)
    if bounded and len(affordable(cluster, workload.demand, list(seats))) < len(seats):
        spare = {}
    return Reservation(workload, horizon, seats, counted, spare, slack)


def _soonest(
    decisions: Decisions, workload: Workload, since: float, closed: Container[str | None], most: int
) -> tuple[float, list[Allocation]] | None:
    """When it fits and which seats have gone by then, judged by so many of the first to end."""
    prospects, size = decisions.prospects, workload.demand.minimum
    endings = [*_takeable(prospects, workload, most), *_endings(decisions, since, most)]
    endings.sort(key=itemgetter(0))

    def gone(count: int) -> list[Allocation]:
        return [s for _, seats in endings[:count] for s in seats if s.node not in closed]

    count = first(len(endings), lambda count: prospects.fits(workload, size, gone(count)))
    return None if count is None else (endings[count - 1][0][0], gone(count))


def _takeable(prospects: Prospects, workload: Workload, most: int) -> Iterator[_Ending]:
    now = prospects.now
    yield (now, ""), prospects.ledger.leaving
    if prospects.ledger.agenda.yielding:
        claim = prospects.claim(workload, workload.demand.minimum, most)
        yield (now, ""), seats_of(w for w in claim.preemptible if claim.may_evict([w]))
        for victim, floor in claim.floors.items():
            rested = min(victim.gap_end, now + victim.demand.gap)
            yield (max(now, rested), ""), victim.seats_above(floor)


def _endings(decisions: Decisions, since: float, most: int) -> Iterator[_Ending]:
    ledger, now = decisions.ledger, decisions.now
    first_to_end = list(islice(heapq.merge(*ledger.agenda.running.groups()), most))
    for entry in (entry for entry in first_to_end if entry.rank[0] < now):
        ledger.agenda.file_running(entry.workload, now)
    seats: dict[Workload, Iterable[Allocation]] = {
        e.workload: e.workload.seats.values() for e in first_to_end
    }
    promised = decisions.promised_seats()
    for other in ledger.agenda.expectant:
        seats[other] = [*other.seats.values(), *(s for s in promised if s.owner == other.uid)]
    left = {workload: _remaining(workload, now, since) for workload in seats}
    longest = max(filter(math.isfinite, left.values()), default=0) + LEAST_UNKNOWN_SECONDS
    return (((now + min(left[w], longest), w.uid), own) for w, own in seats.items())


def _remaining(workload: Workload, now: float, since: float) -> float:
    """A passer that overran could move the horizon and let others pass, for good. So it may only
    once it has run for longer than the reservation was old, and the waits at most double."""
    progress, estimate = workload.progress, workload.estimate
    reservations_age = now - progress.age(now) - since
    if estimate is None and reservations_age >= 0:
        return math.inf  # it passed as one that would outlast the others
    if estimate is not None and progress.age(now) <= reservations_age:
        return max(0, progress.left_of(estimate, now))
    return progress.remaining(estimate, now)
