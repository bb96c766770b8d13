"""Prefers nodes whose labels say that they hold the pod's data sets."""

from malleo.scheduling.model.devices import Device
from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.state.cluster import Cluster, Node


def data(cluster: Cluster, node: Node, shape: PodTemplateInfo, device: Device | None) -> float:
    wanted = shape.preferences.data_labels
    return sum(label in node.labels for label in wanted) / len(wanted) if wanted else 0
