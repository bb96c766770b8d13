"""Prefers nodes whose labels say that they hold the pod's data sets."""

from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.placement.node_index import NodeIndex, NodeScore


def data(index: NodeIndex, template: PodTemplateInfo) -> NodeScore | None:
    wanted = template.preferences.data_labels
    return (lambda node, _: len(wanted & node.labels.keys()) / len(wanted)) if wanted else None
