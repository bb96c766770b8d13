"""Keeps workloads apart that name the same contended resource. A workload is no rival to itself."""

from malleo.scheduling.model.devices import Device
from malleo.scheduling.model.nodes import Node
from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.placement.node_index import NodeIndex, NodeScore


def interference(index: NodeIndex, template: PodTemplateInfo) -> NodeScore | None:
    if (own := template.pod.contention) is None:
        return None

    def score(node: Node, _: Device | None) -> float:
        others = (each.info.contention for each in index.cluster.accounts[node.name].allocations)
        rivals = sum(
            bool(c and c.workload != own.workload and c.resources & own.resources) for c in others
        )
        return -rivals / (rivals + 1)

    return score
