"""Required pod affinity, anti-affinity and spread, as kube-scheduler's filters judge them."""

from collections.abc import Iterator

import numpy as np

from malleo.scheduling.model.nodes import AllocationState, Node
from malleo.scheduling.model.pods import PodInfo, PodTemplateInfo, PodTerm, Spread
from malleo.scheduling.model.podsets import PodSet
from malleo.scheduling.placement.node_table import Mask, NodeTable
from malleo.scheduling.placement.pod_index import PodIndex, Query

_NOT_THERE = (AllocationState.NOMINATED,)
"""A nominated pod keeps others away, but is not yet there to be joined."""
_NOT_ALIVE = (AllocationState.NOMINATED, AllocationState.TERMINATING)


class PodAffinity:
    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self._pods = PodIndex(table.cluster)

    def ruled_out(self, template: PodTemplateInfo, pod: PodInfo) -> Iterator[tuple[str, Mask]]:
        """Each rule that applies to the pod, with the nodes that the rule keeps the pod off."""
        by_key: dict[str, set[str | None]] = {}
        for term, nodes in self._pods.repelling(pod):
            by_key.setdefault(term.topology_key, set()).update(nodes)
        for key, names in by_key.items():
            rows = self._table.rows_of(names)
            yield "another pod's anti-affinity", self._table.label(key).sharing_a_value_with(rows)
        for term in pod.anti_affinity:
            yield "pod anti-affinity", self.near(term)
        if template.affinity:
            yield "pod affinity", ~self._attracted(template.affinity, pod)
        for rule in template.spread:
            yield "topology spread", self._skewed(template, rule, pod)

    def may_be_repelled(self, pod_set: PodSet) -> bool:
        """Whether another pod's anti-affinity selects any pod of the set."""
        if not self._pods.has_anti_affinity:
            return False
        template = pod_set.template
        pods = pod_set.pods or [template.pod]
        if template.index_label and self._pods.repels_by(template.index_label):
            pods = [template.pod_at(number) for number in range(pod_set.counts[-1])]
        return any(map(self._pods.repelling, pods))

    def near(self, term: PodTerm, query: Query | None = None) -> Mask:
        """The nodes that share the term's topology domain with a pod that the query finds."""
        rows = self._table.rows_of(self._pods.where(query or Query((term,))))
        return self._table.label(term.topology_key).sharing_a_value_with(rows)

    def _attracted(self, terms: tuple[PodTerm, ...], pod: PodInfo) -> Mask:
        masks = [self.near(term, Query(terms, _NOT_THERE)) for term in terms]
        namespaces = self._table.cluster.namespaces
        # The first of a group of pods that attract each other may go anywhere.
        if not np.any(masks) and all(term.selects(pod, namespaces) for term in terms):
            masks = [self._table.label(term.topology_key).codes > 0 for term in terms]
        attracted: Mask = np.logical_and.reduce(masks)
        return attracted

    def _skewed(self, template: PodTemplateInfo, rule: Spread, pod: PodInfo) -> Mask:
        table, label = self._table, self._table.label(rule.topology_key)
        key = rule, template.spread, template.node_rules_key
        column = table.column(key, lambda node: _takes_part(node, template, rule))
        takes_part = column.having([True])
        on_node = np.zeros(len(table.nodes), np.int64)
        if rule.selector.requirements:  # kube-scheduler counts no pod for an empty selector
            found = self._pods.where(Query((rule.as_term(pod.namespace),), _NOT_ALIVE))
            on_node[table.rows_of(found)] = [n for name, n in found.items() if name in table.rows]
        codes = label.codes[takes_part]
        in_domain = np.bincount(codes, on_node[takes_part], len(label.values))
        domains = np.unique(codes)
        least = in_domain[domains].min() if len(domains) >= max(1, rule.min_domains) else 0
        skew = in_domain[label.codes] + rule.selector.matches(pod.labels) - least
        skewed: Mask = (label.codes <= 0) | (skew > rule.max_skew)
        return skewed


def _takes_part(node: Node, template: PodTemplateInfo, rule: Spread) -> bool:
    if any(other.topology_key not in node.labels for other in template.spread):
        return False
    if rule.honor_taints and template.untolerated(node.taints):
        return False
    return not rule.honor_affinity or all(
        selector.matches(node.name, node.labels) for selector in template.node_affinity
    )
