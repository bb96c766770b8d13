"""Keeps workloads apart that name the same contended resource. One's own pods do not count."""

from malleo.scheduling.model.devices import Device
from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.state.cluster import Cluster, Node


def interference(
    cluster: Cluster, node: Node, shape: PodTemplateInfo, device: Device | None
) -> float:
    if (own := shape.footprint.contention) is None:
        return 0
    others = (seat.footprint.contention for seat in cluster.accounts[node.name].seats)
    rivals = sum(
        bool(c and c.workload != own.workload and c.resources & own.resources) for c in others
    )
    return -rivals / (rivals + 1)
