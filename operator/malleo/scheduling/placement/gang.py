"""Finds seats for the members that a workload lacks."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, permutations
from operator import attrgetter, itemgetter

from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.model.workload import Placement, Workload, WorkloadSpec
from malleo.scheduling.placement.filters import FilterFailure, capacity, describe, unsuitable
from malleo.scheduling.placement.node_index import Score, places_on, room_for
from malleo.scheduling.placement.pod_affinity import Neighbours
from malleo.scheduling.placement.topology import Domains
from malleo.scheduling.state.cluster import Allocation, Cluster, Node
from malleo.scheduling.state.transaction import Transaction

MOST_ORDERS = 6
MOST_DOMAINS = 8
LOOK_AHEAD = 4
MOST_WEIGHED = 32
"""Nodes that are weighed for a member, where the later ones have room to spare."""

_TERMS = attrgetter("footprint", "queue", "firm")


@dataclass(frozen=True, slots=True)
class PlacementFailure:
    """Where a placement stopped."""

    member: int
    workers: int
    """How many workers had found a seat."""
    cause: str
    quota: bool = False


@dataclass(frozen=True, slots=True)
class _Step:
    """Members that are alike, and the nodes to try for them, if not all."""

    shape: PodTemplateInfo
    members: Sequence[int]
    nodes: Collection[str] | None = None
    rule: str = ""
    """What keeps it off the others."""


def place(
    tx: Transaction,
    demand: WorkloadSpec,
    members: Sequence[int],
    score: Score,
    beside: Iterable[Allocation] = (),
) -> Placement | PlacementFailure:
    """Takes a seat for every one of the members, or for none. It has those `beside` already."""
    outcomes = []
    for steps in _within_topology(tx.cluster, demand, members, beside):
        start = tx.mark()
        seats: Placement = {}
        for position, step in enumerate(steps):
            later = steps[position + 1 :][:LOOK_AHEAD]
            if shortfall := _fill(tx, demand, step, later, seats, score):
                outcomes.append(shortfall)
                tx.roll_back(start)
                break
        else:
            return seats
    return max(outcomes, key=lambda shortfall: shortfall.workers)


def extend(tx: Transaction, workload: Workload, limit: int, score: Score) -> Placement:
    """Takes seats for further workers: as many as fit, up to an allowed size."""
    demand, size, cluster = workload.demand, workload.target, tx.cluster
    shape = demand.shape(size)
    areas: Iterable[Collection[str] | None] = [None]
    if demand.topology:
        domains = Domains(cluster, demand.topology, shape, workload.seats.values())
        areas = map(domains.nodes, domains.for_growth(limit - size))
    seats: Placement = {}
    for nodes in areas:
        if not _fill(
            tx, demand, _Step(shape, range(size + len(seats), limit), nodes), [], seats, score
        ):
            break
    kept = max(0, demand.size_within(size + len(seats)) - size)
    tx.lift([seats.pop(member) for member in range(size + kept, size + len(seats))])
    return seats


def still_fit(tx: Transaction, demand: WorkloadSpec, seats: Placement) -> bool:
    """Whether members could take the very seats that were found for them earlier."""
    cluster = tx.cluster
    for shape, group in demand.kinds(seats):
        if is_plain(cluster, demand, shape):
            if not _take_again(tx, demand, shape, {member: seats[member] for member in group}):
                return False
            continue
        neighbours = Neighbours(cluster, shape)
        for member in group:
            old = seats[member]
            seat, node = demand.seat(member, old.node), cluster.nodes.get(old.node or "")
            seat.device = old.device
            if (
                node is None
                or _TERMS(seat) != _TERMS(old)
                or cluster.objection(seat)
                or isinstance(places := places_on(cluster, node, shape), FilterFailure)
                or old.device not in (device and device.id for device in places)
                or neighbours.objection(node, seat.footprint)
            ):
                return False
            tx.take(seat)
            neighbours.count(seat)
    return True


def is_plain(cluster: Cluster, demand: WorkloadSpec, shape: PodTemplateInfo) -> bool:
    """Whether nothing but its nodes' resources limits how many such pods fit."""
    if shape.minds_neighbours or shape.footprint.share or cluster.repellent:
        return False
    if demand.topology and demand.topology.required:
        return False
    return not cluster.is_bounded(shape.footprint.namespace, demand.queue)


def _take_again(
    tx: Transaction, demand: WorkloadSpec, shape: PodTemplateInfo, seats: Placement
) -> bool:
    counts = room_for(tx.cluster, shape).counts
    wanted = Counter(seat.node or "" for seat in seats.values())
    fresh = [demand.seat(member, seat.node) for member, seat in seats.items()]
    if any(count > counts.get(node, 0) for node, count in wanted.items()):
        return False
    tx.take(*fresh)
    return list(map(_TERMS, fresh)) == list(map(_TERMS, seats.values()))


def affordable(cluster: Cluster, demand: WorkloadSpec, members: Sequence[int]) -> list[int]:
    """The first so many that quotas and queues would allow, if there were nodes for them."""
    with Transaction(cluster) as tx:
        for count, member in enumerate(members):
            if cluster.objection(seat := demand.seat(member, "")):
                return list(members[:count])
            tx.take(seat)
    return list(members)


def _within_topology(
    cluster: Cluster, demand: WorkloadSpec, members: Sequence[int], beside: Iterable[Allocation]
) -> Iterator[list[_Step]]:
    if demand.topology is None:
        yield from _attempts(cluster, demand, members)
        return
    shape, alike = max(demand.kinds(members), key=lambda kind: (len(kind[1]), kind[1][0]))
    domains = Domains(cluster, demand.topology, shape, beside)
    wish = len(alike) + demand.maximum - demand.minimum
    for nodes in map(domains.nodes, islice(domains.choices(len(alike), wish), MOST_DOMAINS * 2)):
        for steps in _attempts(cluster, demand, members):
            yield [
                _Step(
                    s.shape,
                    s.members,
                    nodes if s.nodes is None else nodes.intersection(s.nodes),
                    _rule(demand),
                )
                for s in steps
            ]
    if not demand.topology.required:
        yield from _attempts(cluster, demand, members)


def _rule(demand: WorkloadSpec) -> str:
    return f"its topology, one {demand.topology.key}" if demand.topology else ""


def _misfits(cluster: Cluster, step: _Step) -> Counter[FilterFailure]:
    room = room_for(cluster, step.shape)
    outside = 0 if step.nodes is None else len(room.counts.keys() - step.nodes)
    return Counter(room.misfits) + Counter({FilterFailure.fails(step.rule): outside})


def _attempts(
    cluster: Cluster, demand: WorkloadSpec, members: Sequence[int]
) -> Iterator[list[_Step]]:
    """Ways to go about it. Packing mixed shapes is NP-hard, so one that fits may be missed."""
    steps = [_Step(shape, alike) for shape, alike in demand.kinds(members)]
    if demand.each and len(steps) > 1:  # the kind with the fewest places to go is first
        steps.sort(key=lambda step: room_for(cluster, step.shape).total)
    # A launcher that goes first and displaces the fewest workers cannot be bettered on resources.
    order_matters = demand.each or any(step.shape.minds_neighbours for step in steps)
    yield from map(list, islice(permutations(steps), MOST_ORDERS if order_matters else 1))

    # Where pods attract each other, the first one's node decides for all.
    if drawn := next((step for step in reversed(steps) if step.shape.affinity), None):
        rest = [step for step in steps if step is not drawn]
        for domain in _roomiest_domains(cluster, drawn.shape):
            yield [_Step(drawn.shape, drawn.members, domain, "pod affinity"), *rest]


def _roomiest_domains(cluster: Cluster, shape: PodTemplateInfo) -> list[dict[str, int]]:
    domains: dict[tuple[str | None, ...], dict[str, int]] = {}
    for name, count in sorted(room_for(cluster, shape).counts.items()):
        values = tuple(cluster.nodes[name].labels.get(t.topology_key) for t in shape.affinity)
        domains.setdefault(values, {})[name] = count
    return heapq.nlargest(MOST_DOMAINS, domains.values(), lambda counts: sum(counts.values()))


def _fill(
    tx: Transaction,
    demand: WorkloadSpec,
    step: _Step,
    later: list[_Step],
    seats: Placement,
    score: Score,
) -> PlacementFailure | None:
    """Seats the step's members in turn."""
    cluster, shape = tx.cluster, step.shape
    neighbours = Neighbours(cluster, shape) if shape.minds_neighbours or cluster.repellent else None
    bounded = cluster.is_bounded(shape.footprint.namespace, demand.queue)

    def shortfall(member: int, cause: str, quota: bool = False) -> PlacementFailure:
        return PlacementFailure(member, sum(seated >= 0 for seated in seats), cause, quota)

    def welcomes(node: Node) -> bool:
        if rule := neighbours and neighbours.objection(node, seat.footprint):
            rules.append(rule)
        return not rule

    members = iter(step.members)
    for member in members:
        seat = demand.seat(member, None)
        if bounded and (objection := cluster.objection(seat)):
            return shortfall(member, objection, quota=True)
        rules: list[str] = []
        room = room_for(cluster, shape)
        options = filter(welcomes, room.ranked(score, step.nodes))
        if (node := _least_costly(cluster, shape, options, later)) is None:
            return shortfall(
                member, describe(_misfits(cluster, step) + Counter(map(FilterFailure.fails, rules)))
            )
        seat.node, seats[member] = node.name, seat
        if shape.footprint.share:
            seat.device = room.best_device(node, score)
        fellows: Placement = {}
        if len(room.counts) == 1 and is_plain(cluster, demand, shape):  # there is no choice
            others = islice(members, room.total - 1)
            fellows = {other: demand.seat(other, node.name) for other in others}
        seats |= fellows
        tx.take(seat, *fellows.values())
        if neighbours:
            neighbours.count(seat)
    return None


def _least_costly(
    cluster: Cluster, shape: PodTemplateInfo, options: Iterator[Node], later: list[_Step]
) -> Node | None:
    """The first of the nodes on which it costs the later members the least room."""
    if not later:
        return next(options, None)
    ample = all(len(room_for(cluster, s.shape).counts) > 2 * len(s.members) for s in later)
    costs: list[tuple[int, Node]] = []
    for node in islice(options, MOST_WEIGHED if ample else None):
        if not (cost := sum(_displaced(cluster, node, shape, step.shape) for step in later)):
            return node
        costs.append((cost, node))
    return min(costs, key=itemgetter(0))[1] if costs else None


def _displaced(cluster: Cluster, node: Node, shape: PodTemplateInfo, other: PodTemplateInfo) -> int:
    """How many pods of the other shape lose their room on the node to one of this shape."""
    if unsuitable(node, other):
        return 0
    alone = capacity(cluster, node, other, {})
    return alone - capacity(cluster, node, other, shape.footprint.requests)
