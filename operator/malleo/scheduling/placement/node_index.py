"""For each kind of pod, the nodes that have room for it, best first.

A `Room` catches up when it is asked for, and then looks only at the nodes that have changed. So
placing a pod costs the same on five nodes as on five thousand.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Sized

from malleo.scheduling.devices.shared_gpu import devices_for
from malleo.scheduling.model.devices import HOLDER, Device
from malleo.scheduling.model.pods import Amounts, PodTemplateInfo
from malleo.scheduling.placement.filters import FilterFailure, capacity, crowded, unsuitable
from malleo.scheduling.state.cluster import Allocation, Cluster, Node, runs_of

Score = Callable[[Cluster, Node, PodTemplateInfo, Device | None], float]
"""How good a node, and for a share that GPU, is for one more pod. The highest wins.

It may depend only on that node, its seats, the shape's kind and `_outlook`.
"""

Freed = Mapping[str, Amounts]
"""By node."""

MOST_KINDS = 256


def freed_by(cluster: Cluster, seats: Iterable[Allocation]) -> Freed:
    """At most: each share counts as the last one on its GPU."""
    freed: dict[str, dict[str, int]] = {}
    for run in runs_of(cluster.present(seats)):
        seat = run[0]
        if seat.node is None or seat.holds:
            continue
        amounts = freed.get(seat.node) or freed.setdefault(seat.node, {})
        for resource, amount in seat.footprint.requests.items():
            amounts[resource] = amounts.get(resource, 0) + amount * len(run)
        for resource, amount in HOLDER.items() if seat.device else ():
            amounts[resource] = amounts.get(resource, 0) + amount
    return freed


def places_on(
    cluster: Cluster, node: Node, shape: PodTemplateInfo
) -> Sequence[Device | None] | FilterFailure:
    """The GPUs that a pod of the shape could have there, or just None if it needs none."""
    if misfit := unsuitable(node, shape) or crowded(cluster, node, shape):
        return misfit
    return devices_for(cluster, node, shape.footprint) if shape.footprint.share else (None,)


def room_for(cluster: Cluster, shape: PodTemplateInfo) -> "FeasibleNodes":
    """It is true until the cluster next changes."""
    if (share := shape.footprint.share) and share.affinity:  # which other nodes' seats decide
        return FeasibleNodes(cluster, shape)
    if room := cluster.rooms.get(shape.kind):
        if room.version != cluster.version:
            room.survey(cluster.touched_since(room.version))
        return room
    if len(cluster.rooms) == MOST_KINDS:
        del cluster.rooms[min(cluster.rooms, key=lambda kind: cluster.rooms[kind].version)]
    return cluster.rooms.setdefault(shape.kind, FeasibleNodes(cluster, shape))


def has_room(cluster: Cluster, kinds: Iterable[tuple[PodTemplateInfo, Sized]]) -> bool:
    """A quick bound: for the pods of each kind, taken by itself."""
    return all(room_for(cluster, shape).total >= len(pods) for shape, pods in kinds)


class FeasibleNodes:
    def __init__(self, cluster: Cluster, shape: PodTemplateInfo) -> None:
        self.counts: dict[str, int] = {}
        """How many such pods each node has the resources for, if it can take one."""
        self.total = 0
        self.misfits: defaultdict[FilterFailure, int] = defaultdict(int)
        """What is wrong with the other nodes."""
        self._cluster = cluster
        self._shape = shape
        self._verdicts: dict[str, Sequence[Device | None] | FilterFailure] = {}
        self._scored_by: tuple[Score, object] | None = None
        self._unscored: set[str] = set()
        self._entries: dict[str, tuple[float, str]] = {}
        self._heap: list[tuple[float, str]] = []
        """Those that are no longer in `_entries` are dead."""
        self.survey(cluster.nodes)

    def survey(self, names: Iterable[str]) -> None:
        cluster, shape = self._cluster, self._shape
        for name in names:
            if isinstance(old := self._verdicts.pop(name, None), FilterFailure):
                self.misfits[old] -= 1
            elif old is not None:
                self.total -= self.counts.pop(name)
                self._entries.pop(name, None)
                self._unscored.discard(name)
            if (node := cluster.nodes.get(name)) is None:
                continue
            verdict = self._verdicts[name] = places_on(cluster, node, shape)
            if isinstance(verdict, FilterFailure):
                self.misfits[verdict] += 1
            else:
                self.counts[name] = max(1, capacity(cluster, node, shape, {}))
                self.total += self.counts[name]
                self._unscored.add(name)
        self.version = cluster.version

    def total_without(self, freed: Freed, caps: Mapping[str, Amounts] | None = None) -> int:
        """The total, by resources alone, if that much were freed. `caps` limit what nodes offer."""
        cluster, total = self._cluster, self.total
        requests = self._shape.footprint.requests.items()
        for name in freed.keys() | caps.keys() if caps else freed:
            node = cluster.nodes.get(name)
            if node is None or (name not in self.counts and unsuitable(node, self._shape)):
                continue
            has, used, more = node.allocatable, cluster.accounts[name].used, freed.get(name, {})
            counts = [(has.get(r, 0) - used[r] + more.get(r, 0)) // n for r, n in requests]
            count = max(now := self.counts.get(name, 0), min(counts))
            if caps and (cap := caps.get(name)) is not None:
                count = min(count, *(max(0, cap.get(r, 0)) // n for r, n in requests))
            total += count - now
        return total

    def ranked(self, score: Score, among: Collection[str] | None = None) -> Iterator[Node]:
        nodes = self._cluster.nodes
        if len(self.counts) <= 1:
            return (nodes[name] for name in self.counts if among is None or name in among)
        self._score(score)
        if among is not None:
            entries = sorted(self._entries[name] for name in among if name in self._entries)
            return (nodes[name] for _, name in entries)
        return (nodes[entry[1]] for entry in _in_order(self._heap) if self._is_live(entry))

    def best_device(self, node: Node, score: Score) -> str | None:
        device = max(self._places(node), key=lambda d: score(self._cluster, node, self._shape, d))
        return device.id if device else None

    def _score(self, score: Score) -> None:
        cluster, shape = self._cluster, self._shape
        if self._scored_by != (score, outlook := self._outlook()):
            self._scored_by = score, outlook
            self._unscored = set(self.counts)
        for name in self._unscored:
            node = cluster.nodes[name]
            merit = max(score(cluster, node, shape, device) for device in self._places(node))
            self._entries[name] = entry = -merit, name
            heapq.heappush(self._heap, entry)
        self._unscored.clear()
        if len(self._heap) > 2 * len(self._entries):
            self._heap = sorted(self._entries.values())
        while not self._is_live(self._heap[0]):
            heapq.heappop(self._heap)

    def _outlook(self) -> object:
        """When it changes, all scores are out of date."""
        cluster = self._cluster
        return (
            cluster.mix.typical,
            cluster.dearest,
            self._shape.preferences.pods and cluster.version,
        )

    def _places(self, node: Node) -> Sequence[Device | None]:
        places = self._verdicts[node.name]
        assert not isinstance(places, FilterFailure)
        return places

    def _is_live(self, entry: tuple[float, str]) -> bool:
        return self._entries.get(entry[1]) is entry


def _in_order(heap: list[tuple[float, str]]) -> Iterator[tuple[float, str]]:
    """Leaves the heap as it is."""
    frontier = [(heap[0], 0)]
    while frontier:
        entry, position = heapq.heappop(frontier)
        yield entry
        for child in range(2 * position + 1, min(2 * position + 3, len(heap))):
            heapq.heappush(frontier, (heap[child], child))
