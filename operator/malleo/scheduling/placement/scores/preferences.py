"""The template's preferred affinities, and taints that say PreferNoSchedule."""

from malleo.scheduling.model.devices import Device
from malleo.scheduling.model.nodes import Node
from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.placement.node_index import NodeIndex, NodeScore


def preferences(index: NodeIndex, template: PodTemplateInfo) -> NodeScore:
    rules, rows = template.preferences, index.table.rows
    near = [(weight, index.affinity.near(term)) for weight, term in rules.pods]
    total = sum(abs(weight) for weight, _ in (*rules.nodes, *rules.pods))

    def score(node: Node, _: Device | None) -> float:
        tainted = bool(node.soft_taints and template.untolerated(node.soft_taints))
        if not total:
            return -tainted
        met = sum(weight for weight, rule in rules.nodes if rule.matches(node.name, node.labels))
        met += sum(weight for weight, nodes in near if nodes[rows[node.name]])
        return met / total - tainted

    return score
