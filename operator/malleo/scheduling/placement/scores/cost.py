"""Prefers cheap nodes. Costs can be in any unit, as each counts against the dearest."""

from malleo.scheduling.model.devices import Device
from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.state.cluster import Cluster, Node


def cost(cluster: Cluster, node: Node, shape: PodTemplateInfo, device: Device | None) -> float:
    return -node.cost / cluster.dearest if node.cost else 0
