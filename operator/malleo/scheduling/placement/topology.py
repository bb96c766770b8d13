"""Chooses the topology domains, such as racks, that a workload's pods should go to."""

from collections.abc import Iterable, Iterator
from typing import TypeGuard

from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.model.podsets import Topology
from malleo.scheduling.model.workload import Placement, nodes_of
from malleo.scheduling.placement.node_index import NodeIndex
from malleo.scheduling.placement.node_table import Mask
from malleo.scheduling.state.cluster import Cluster

MOST_TRIES = 8


def domains_of(cluster: Cluster, key: str, nodes: Iterable[str | None]) -> frozenset[str]:
    labels = (cluster.nodes[name].labels for name in nodes if name in cluster.nodes)
    return frozenset(each[key] for each in labels if key in each)


class Domains:
    """A domain is a value of the topology's label. Nodes without the label are in the domain None.

    The home domains are those where the workload has pods already.
    """

    def __init__(
        self, index: NodeIndex, topology: Topology, template: PodTemplateInfo, placed: Placement
    ) -> None:
        self._required = topology.required
        self._label = index.table.label(topology.key)
        self._home = domains_of(index.cluster, topology.key, nodes_of(placed))
        self._fitting: dict[str | None, int] = self._label.totals(index.feasible(template).counts)

    def for_start(self, count: int, hoped_for: int) -> Iterator[Mask]:
        """The nodes to try for that many pods, best first. The workload may grow to `hoped_for`."""
        fitting = self._fitting
        if self._home:
            yield self._label.having(self._home)
        else:
            by_size = sorted(filter(_is_named, fitting), key=lambda each: (-fitting[each], each))
            ample = [each for each in by_size if fitting[each] >= hoped_for]
            order = sorted(ample, key=fitting.__getitem__) + by_size[len(ample) :]
            enough = [each for each in order if fitting[each] >= count]
            yield from (self._label.having([each]) for each in enough[:MOST_TRIES])
            if not enough and self._required:  # this attempt fails, but shows how many pods fit
                yield self._label.having(order[:1])
        if not self._required:
            chosen: set[str | None] = set(self._home)
            for domain in self._spill(count):
                chosen.add(domain)
                if sum(fitting.get(each, 0) for each in chosen) >= count:
                    yield self._label.having(chosen)

    def for_growth(self, count: int) -> Iterator[Mask]:
        """The nodes to fill one after the other."""
        if self._home:
            yield self._label.having(self._home)
        if not self._required:
            yield from (self._label.having([domain]) for domain in self._spill(count))

    def _spill(self, count: int) -> Iterator[str | None]:
        """The other domains: the smallest that takes all remaining pods, or else the largest."""
        fitting = self._fitting
        count -= sum(fitting.get(domain, 0) for domain in self._home)
        away = fitting.keys() - self._home
        others = sorted((fitting[domain], domain) for domain in filter(_is_named, away))
        while others:
            sufficient = (i for i, (size, _) in enumerate(others) if size >= count > 0)
            size, domain = others.pop(next(sufficient, -1))
            count -= size
            yield domain
        yield None


def _is_named(domain: str | None) -> TypeGuard[str]:
    return domain is not None
