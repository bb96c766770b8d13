"""Required inter-pod affinity, anti-affinity and spread, as kube-scheduler's filters judge them."""

from collections import Counter

from malleo.scheduling.model.pods import PodInfo, PodTemplateInfo, PodTerm, Spread
from malleo.scheduling.state.cluster import Allocation, Cluster, Node

Domain = tuple[str, str | None]


def _domain(node: Node, key: str) -> Domain:
    return key, node.labels.get(key)


class Neighbours:
    """Where the pods are that one shape cares about. `count` keeps it current as a gang lands."""

    def __init__(self, cluster: Cluster, shape: PodTemplateInfo) -> None:
        self._cluster = cluster
        self._shape = shape
        self._attractive: set[Domain] = set()
        self._avoided: set[Domain] = set()
        self._repelling: dict[PodTerm, set[Domain]] = {}
        self._spread = {rule: self._empty_domains(rule) for rule in shape.spread}
        cares = shape.needs_company or shape.footprint.anti_affinity
        for seat in cluster.seats if cares else cluster.repellent:
            self.count(seat)

    def count(self, seat: Allocation) -> None:
        if (node := self._cluster.nodes.get(seat.node or "")) is None:
            return
        shape, pod = self._shape, seat.footprint
        for term in pod.anti_affinity:
            if term.topology_key in node.labels:
                self._repelling.setdefault(term, set()).add(_domain(node, term.topology_key))
        for term in shape.footprint.anti_affinity:
            if term.topology_key in node.labels and self._selects(term, pod):
                self._avoided.add(_domain(node, term.topology_key))
        if seat.promised:  # it may keep others away, but is no company yet
            return
        if all(self._selects(term, pod) for term in shape.affinity):
            keys = (term.topology_key for term in shape.affinity)
            self._attractive.update(_domain(node, key) for key in keys if key in node.labels)
        if seat.terminating or pod.namespace != shape.footprint.namespace:
            return
        for rule, counts in self._spread.items():
            # kube-scheduler counts no pod for an empty selector.
            selected = rule.selector.requirements and rule.selector.matches(pod.labels)
            if selected and self._takes_part(node, rule):
                counts[node.labels[rule.topology_key]] += 1

    def objection(self, node: Node, pod: PodInfo) -> str | None:
        for term, domains in self._repelling.items():
            if _domain(node, term.topology_key) in domains and self._selects(term, pod):
                return "another pod's anti-affinity"
        if any(_domain(node, term.topology_key) in self._avoided for term in pod.anti_affinity):
            return "pod anti-affinity"
        if self._shape.affinity and not self._attracts(node, pod):
            return "pod affinity"
        for rule, counts in self._spread.items():
            if (value := node.labels.get(rule.topology_key)) is None:
                return "topology spread"
            least = min(counts.values()) if len(counts) >= rule.min_domains else 0
            if counts[value] + rule.selector.matches(pod.labels) - least > rule.max_skew:
                return "topology spread"
        return None

    def _attracts(self, node: Node, pod: PodInfo) -> bool:
        terms = self._shape.affinity
        if self._attractive:
            return all(_domain(node, term.topology_key) in self._attractive for term in terms)
        # The first of a group of pods that attract each other may go anywhere.
        return all(term.topology_key in node.labels and self._selects(term, pod) for term in terms)

    def _selects(self, term: PodTerm, pod: PodInfo) -> bool:
        return term.selects(pod, self._cluster.namespaces)

    def _empty_domains(self, rule: Spread) -> Counter[str]:
        nodes = (node for node in self._cluster.nodes.values() if self._takes_part(node, rule))
        return Counter({node.labels[rule.topology_key]: 0 for node in nodes})

    def _takes_part(self, node: Node, rule: Spread) -> bool:
        shape = self._shape
        if any(other.topology_key not in node.labels for other in shape.spread):
            return False
        if rule.honor_taints and shape.untolerated(node.taints):
            return False
        return not rule.honor_affinity or all(
            selector.matches(node.name, node.labels) for selector in shape.node_affinity
        )
