"""The template's preferred affinities, and taints that say PreferNoSchedule."""

from malleo.scheduling.model.devices import Device
from malleo.scheduling.model.nodes import Node
from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.placement.node_index import NodeIndex, NodeScore


def preferences(index: NodeIndex, template: PodTemplateInfo) -> NodeScore | None:
    rules, rows = template.preferences, index.table.rows
    near = [(weight, index.affinity.near(term).item) for weight, term in rules.pods]
    total = sum(abs(weight) for weight, _ in (*rules.nodes, *rules.pods))

    def score(node: Node, _: Device | None) -> float:
        tainted = bool(node.soft_taints and template.untolerated(node.soft_taints))
        if not total:
            return -tainted
        met = 0
        for weight, selector in rules.nodes:
            met += weight * selector.matches(node.name, node.labels)
        for weight, is_near in near:
            met += weight * is_near(rows[node.name])
        return met / total - tainted

    return score if total or index.cluster.has_soft_taints else None
