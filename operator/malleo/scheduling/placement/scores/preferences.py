"""The template's own preferred affinities, and taints that say PreferNoSchedule."""

from functools import lru_cache

from malleo.scheduling.model.devices import Device
from malleo.scheduling.model.pods import PodTemplateInfo, PodTerm
from malleo.scheduling.state.cluster import Cluster, Node


def preferences(
    cluster: Cluster, node: Node, shape: PodTemplateInfo, device: Device | None
) -> float:
    shunned = bool(node.soft_taints and shape.untolerated(node.soft_taints))
    preferences = shape.preferences
    if not preferences.nodes and not preferences.pods:
        return -shunned
    met = sum(weight for weight, rule in preferences.nodes if rule.matches(node.name, node.labels))
    for weight, term in preferences.pods:
        met += weight * (
            node.labels.get(term.topology_key) in _homes(cluster, cluster.version, term)
        )
    return met / sum(abs(weight) for weight, _ in (*preferences.nodes, *preferences.pods)) - shunned


@lru_cache(maxsize=16)
def _homes(cluster: Cluster, version: int, term: PodTerm) -> set[str]:
    """The values of its key at which the term's pods are."""
    names = {
        seat.node for seat in cluster.seats if term.selects(seat.footprint, cluster.namespaces)
    }
    labels = (cluster.nodes[name].labels for name in names if name in cluster.nodes)
    return {each[term.topology_key] for each in labels if term.topology_key in each}
