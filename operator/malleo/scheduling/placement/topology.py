"""Which values of a node label, such as racks, a workload's members should go to."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.placement.node_index import room_for
from malleo.scheduling.state.cluster import Allocation, Cluster

MOST_TRIES = 8


@dataclass(frozen=True, slots=True)
class Topology:
    key: str
    required: bool
    anchors: frozenset[str] = frozenset()
    """Values at which it has members that are not this workload's."""

    def values_of(self, cluster: Cluster, nodes: Iterable[str | None]) -> frozenset[str]:
        labels = (cluster.nodes[name].labels for name in nodes if name in cluster.nodes)
        return frozenset(each[self.key] for each in labels if self.key in each)

    def is_known(self, cluster: Cluster) -> bool:
        return any(value is not None for value in cluster.nodes_by(self.key))


class Domains:
    """The room for the commonest shape, by value. Nodes without the label have the value None."""

    def __init__(
        self,
        cluster: Cluster,
        topology: Topology,
        shape: PodTemplateInfo,
        beside: Iterable[Allocation],
    ) -> None:
        self._topology = topology
        self._anchors = topology.anchors | topology.values_of(cluster, {s.node for s in beside})
        self._nodes = cluster.nodes_by(topology.key)
        self._room: dict[str | None, int] = {}
        for name, count in room_for(cluster, shape).counts.items():
            value = cluster.nodes[name].labels.get(topology.key)
            self._room[value] = self._room.get(value, 0) + count

    def nodes(self, values: frozenset[str | None]) -> set[str]:
        return {name for value in values for name in self._nodes.get(value, ())}

    def choices(self, count: int, wish: int) -> Iterator[frozenset[str | None]]:
        """Sets of values to try for that many pods, best first. It may grow to `wish`."""
        room, anchors = self._room, self._anchors
        if anchors:
            yield frozenset(anchors)
        else:
            values = sorted((v for v in room if v is not None), key=lambda v: (-room[v], v))
            ample = [value for value in values if room[value] >= wish]
            order = sorted(ample, key=room.__getitem__) + values[len(ample) :]
            enough = [value for value in order if room[value] >= count]
            yield from (frozenset([value]) for value in enough[:MOST_TRIES])
            if not enough and self._topology.required:  # to learn how many do fit
                yield frozenset(order[:1])
        if not self._topology.required:
            chosen: set[str | None] = set(anchors)
            for value in self.spill(count):
                chosen.add(value)
                if sum(room.get(each, 0) for each in chosen) >= count:
                    yield frozenset(chosen)

    def for_growth(self, count: int) -> Iterator[frozenset[str | None]]:
        if self._anchors:
            yield frozenset(self._anchors)
        if not self._topology.required:
            yield from (frozenset([value]) for value in self.spill(count))

    def spill(self, count: int) -> Iterator[str | None]:
        """The other values: the smallest that takes all the rest, or else the largest."""
        room = self._room
        count -= sum(room.get(value, 0) for value in self._anchors)
        others = sorted((room[v], v) for v in room if v is not None and v not in self._anchors)
        while others:
            snug = (i for i, (size, _) in enumerate(others) if size >= count > 0)
            size, value = others.pop(next(snug, -1))
            count -= size
            yield value
        yield None
