"""Prefers cheap nodes. Costs can be in any unit, since each is divided by the highest."""

from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.placement.node_index import NodeIndex, NodeScore


def cost(index: NodeIndex, template: PodTemplateInfo) -> NodeScore | None:
    highest = index.cluster.max_cost
    return (lambda node, _: -node.cost / highest) if highest else None
