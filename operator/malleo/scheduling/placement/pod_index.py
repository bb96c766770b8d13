"""Finds the pods that an affinity term selects, and the terms that select a pod.

Both directions go through a label that the term requires, so neither looks at unrelated pods or
terms. Nothing is indexed until a term asks for it.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from itertools import product
from typing import Generic, NamedTuple, TypeVar

from malleo.scheduling.model.nodes import Allocation, AllocationState
from malleo.scheduling.model.pods import PodInfo, PodTerm
from malleo.scheduling.model.selectors import Requirement
from malleo.scheduling.state.changes import AllocationsChanged, NamespaceChanged
from malleo.scheduling.state.cluster import Cluster

MOST_QUERIES = 4096
MOST_LABEL_KEYS = 32

Item = TypeVar("Item")
NodeCounts = Counter[str | None]


class Query(NamedTuple):
    """The pods that all the terms select, except those in certain states."""

    terms: tuple[PodTerm, ...]
    except_in: tuple[AllocationState, ...] = ()


def _anchor(term: PodTerm) -> Requirement | None:
    """The requirement that only pods with a certain label can meet, if the term has one."""
    rules = [rule for rule in term.selector.requirements if rule.operator in ("In", "Exists")]
    return min(rules, key=lambda rule: rule.operator != "In", default=None)


class TermIndex(Generic[Item]):
    """Items that each belong to a term, by what a pod must have for that term to select it."""

    def __init__(self) -> None:
        self._scopes: dict[str | None, dict[Hashable, set[Item]]] = {}
        """By namespace, or None for any. Then by a label, a label's key, or None for any pod."""

    def add(self, term: PodTerm, item: Item) -> None:
        for scope, label in self._keys(term):
            self._scopes.setdefault(scope, {}).setdefault(label, set()).add(item)

    def remove(self, term: PodTerm, item: Item) -> None:
        for scope, label in self._keys(term):
            buckets = self._scopes[scope]
            buckets[label].remove(item)
            if not buckets[label]:
                del buckets[label]
            if not buckets:
                del self._scopes[scope]

    def possibly_selecting(self, pod: PodInfo) -> list[Item]:
        found: list[Item] = []
        for scope in (pod.namespace, None):
            if buckets := self._scopes.get(scope):
                for label in buckets.keys() & (None, *pod.labels, *pod.labels.items()):
                    found += buckets[label]
        return found

    @staticmethod
    def _keys(term: PodTerm) -> Iterator[tuple[str | None, Hashable]]:
        anchor = _anchor(term)
        scopes: Collection[str | None] = [None] if term.namespace_selector else term.namespaces
        labels: Sequence[Hashable] = [anchor and anchor.key]
        if anchor and anchor.operator == "In":
            labels = [(anchor.key, value) for value in anchor.values]
        if len(scopes) * len(labels) > 64:  # the product of two long lists would fill the memory
            scopes, labels = [None], [anchor and anchor.key]
        return product(scopes, labels)


class PodIndex:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._by_label: dict[str, defaultdict[str, set[Allocation]]] = {}
        self._results: dict[Query, NodeCounts] = {}
        self._queries = TermIndex[Query]()
        self._anti_affinities: dict[PodTerm, NodeCounts] = {}
        """Where the pods are that have each required anti-affinity term."""
        self._terms = TermIndex[PodTerm]()
        self._term_labels: Counter[str | None] = Counter()
        for allocation in cluster.allocations:
            self._count([allocation], 1)
        cluster.changes.subscribe(AllocationsChanged, self._allocations_changed)
        cluster.changes.subscribe(NamespaceChanged, self._namespace_changed)

    @property
    def has_anti_affinity(self) -> bool:
        return bool(self._anti_affinities)

    def repels_by(self, label: str) -> bool:
        """Whether any pod's anti-affinity looks at that label."""
        return label in self._term_labels

    def where(self, query: Query) -> NodeCounts:
        """How many of the pods each node has. The answer is kept up to date from then on."""
        if (counts := self._results.pop(query, None)) is None:
            if len(self._results) == MOST_QUERIES:
                self._forget(next(iter(self._results)))
            pods = self._having(_anchor(query.terms[0]))
            counts = Counter(each.node for each in pods if each.node and self._meets(each, query))
            self._queries.add(query.terms[0], query)
        self._results[query] = counts
        return counts

    def repelling(self, pod: PodInfo) -> list[tuple[PodTerm, NodeCounts]]:
        """The anti-affinity terms of other pods that select this one, and where those pods are."""
        terms = self._terms.possibly_selecting(pod)
        namespaces = self._cluster.namespaces
        return [(t, self._anti_affinities[t]) for t in terms if t.selects(pod, namespaces)]

    def _having(self, anchor: Requirement | None) -> Iterable[Allocation]:
        if anchor is None:
            return self._cluster.allocations
        if (by_value := self._by_label.pop(anchor.key, None)) is None:
            if len(self._by_label) == MOST_LABEL_KEYS:
                del self._by_label[next(iter(self._by_label))]
            by_value = defaultdict(set)
            for each in self._cluster.allocations:
                if anchor.key in each.info.labels and each.node:
                    by_value[each.info.labels[anchor.key]].add(each)
        self._by_label[anchor.key] = by_value
        values = anchor.values if anchor.operator == "In" else by_value
        return (each for value in values for each in by_value.get(value, ()))

    def _meets(self, allocation: Allocation, query: Query) -> bool:
        return allocation.state not in query.except_in and all(
            term.selects(allocation.info, self._cluster.namespaces) for term in query.terms
        )

    def _allocations_changed(self, change: AllocationsChanged) -> None:
        for batch in change.batches:
            if self._results or batch[0].info.anti_affinity or self._by_label:
                self._count(batch, len(batch) if change.added else -len(batch))

    def _count(self, batch: Sequence[Allocation], times: int) -> None:
        first, pod = batch[0], batch[0].info
        if first.node is None:
            return
        for key, by_value in self._by_label.items():
            if (value := pod.labels.get(key)) is not None:
                (set.update if times > 0 else set.difference_update)(by_value[value], batch)
                if not by_value[value]:
                    del by_value[value]
        for query in self._queries.possibly_selecting(pod):
            if self._meets(first, query):
                _add(self._results[query], first.node, times)
        for term in pod.anti_affinity:
            if (counts := self._anti_affinities.get(term)) is None:
                counts = self._anti_affinities[term] = Counter()
                self._terms.add(term, term)
                self._term_labels.update(term.labels)
            _add(counts, first.node, times)
            if not counts:
                del self._anti_affinities[term]
                self._terms.remove(term, term)
                for label in term.labels:
                    _add(self._term_labels, label, -1)

    def _namespace_changed(self, _: NamespaceChanged) -> None:
        for query in [q for q in self._results if any(t.namespace_selector for t in q.terms)]:
            self._forget(query)

    def _forget(self, query: Query) -> None:
        del self._results[query]
        self._queries.remove(query.terms[0], query)


def _add(counts: Counter[str | None], key: str, times: int) -> None:
    counts[key] += times
    if not counts[key]:
        del counts[key]
