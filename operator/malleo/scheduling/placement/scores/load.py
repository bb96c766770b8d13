"""Avoids nodes that are busier than their pods' requests suggest. A node with no reading is not."""

from malleo.scheduling.model.devices import Device
from malleo.scheduling.model.nodes import Node
from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.placement.node_index import NodeIndex, NodeScore


def load(index: NodeIndex, template: PodTemplateInfo) -> NodeScore | None:
    cluster = index.cluster

    def score(node: Node, _: Device | None) -> float:
        requested = cluster.accounts[node.name].used
        excess = (
            (amount - requested[resource]) / capacity
            for resource, amount in cluster.load.get(node.name, {}).items()
            if (capacity := node.allocatable.get(resource))
        )
        return -min(1, max([0, *excess]))

    return score if cluster.load else None
