"""Avoids nodes that are busier than their pods' requests let on. No reading counts as no excess."""

from malleo.scheduling.model.devices import Device
from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.state.cluster import Cluster, Node


def load(cluster: Cluster, node: Node, shape: PodTemplateInfo, device: Device | None) -> float:
    if (usage := cluster.usage.get(node.name)) is None:
        return 0
    requested = cluster.accounts[node.name].used
    excess = (
        (amount - requested[resource]) / capacity
        for resource, amount in usage.items()
        if (capacity := node.allocatable.get(resource))
    )
    return -min(1, max([0, *excess]))
