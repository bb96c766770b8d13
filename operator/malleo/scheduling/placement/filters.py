"""Whether one pod fits one node, and if not, the words for it."""

from collections import Counter
from typing import NamedTuple

from malleo.scheduling.model.devices import GPU
from malleo.scheduling.model.pods import Amounts, PodTemplateInfo
from malleo.scheduling.model.selectors import CORDON
from malleo.scheduling.state.cluster import Allocation, Cluster, Node

MOST_CAUSES = 5


class FilterFailure(NamedTuple):
    """What is wrong with a node, said of one and of several."""

    one: str
    many: str

    @classmethod
    def has(cls, what: str) -> "FilterFailure":
        return cls(f"has {what}", f"have {what}")

    @classmethod
    def lacks(cls, what: str) -> "FilterFailure":
        return cls(f"lacks {what}", f"lack {what}")

    @classmethod
    def fails(cls, rule: str) -> "FilterFailure":
        return cls(f"is ruled out by {rule}", f"are ruled out by {rule}")


NOT_READY = FilterFailure("is not ready", "are not ready")
GOING = FilterFailure("is being taken away", "are being taken away")
BARRED = FilterFailure(
    "is held for another partition's work", "are held for other partitions' work"
)
CORDONED = FilterFailure("is cordoned", "are cordoned")
NODE_AFFINITY = FilterFailure.fails("the node selector or affinity")
VOLUME_AFFINITY = FilterFailure.fails("a volume's node affinity")
REFUSED = FilterFailure("was refused by kube-scheduler", "were refused by kube-scheduler")


def unsuitable(node: Node, shape: PodTemplateInfo) -> FilterFailure | None:
    """What keeps the shape off the node, whoever else is on it."""
    if not node.ready:
        return NOT_READY
    if node.going:
        return GOING
    if node.barred:
        return BARRED
    if taint := shape.untolerated(node.taints):
        if taint == CORDON:
            return CORDONED
        return FilterFailure.has(f"the taint {taint}")
    for selector in shape.node_affinity:
        if not selector.matches(node.name, node.labels):
            return NODE_AFFINITY
    for selector in shape.volume_affinity:
        if not selector.matches(node.name, node.labels):
            return VOLUME_AFFINITY
    return REFUSED if node.name in shape.refused_on else None


def crowded(cluster: Cluster, node: Node, shape: PodTemplateInfo) -> FilterFailure | None:
    """What the pods on the node leave too little of."""
    account = cluster.accounts[node.name]
    for resource, amount in shape.footprint.requests.items():
        # Shares are judged device by device.
        if resource != GPU and account.used[resource] + amount > node.allocatable.get(resource, 0):
            return FilterFailure.lacks(resource)
    for port in shape.footprint.ports:
        if any(port.collides(taken) for taken in account.ports.get(port.port, ())):
            return FilterFailure.has(f"host port {port.port} in use")
    return None


def has_lost_its_node(
    cluster: Cluster, seat: Allocation, shape: PodTemplateInfo | None = None
) -> bool:
    """For a pod that is not bound yet: another scheduler was quicker, or the node is closed."""
    node = cluster.nodes.get(seat.node or "")
    if node is None or not node.ready or cluster.is_overbooked(node.name):
        return True
    return bool(unsuitable(node, shape)) if shape else CORDON in node.taints


def capacity(cluster: Cluster, node: Node, shape: PodTemplateInfo, beside: Amounts) -> int:
    """How many pods of the shape the node has the resources for, once `beside` is taken too."""
    has, used = node.allocatable, cluster.accounts[node.name].used
    counts = [
        (has.get(resource, 0) - used[resource] - beside.get(resource, 0)) // amount
        for resource, amount in shape.footprint.requests.items()
    ]
    return max(0, min(counts, default=0))


def describe(misfits: Counter[FilterFailure]) -> str:
    """As in "5 nodes lack cpu, 1 has the taint gpu=true"."""
    ranked = sorted(misfits.items(), key=lambda item: (-item[1], item[0].one))
    clauses: list[str] = []
    for misfit, count in ranked[:MOST_CAUSES]:
        noun = "" if clauses else "node " if count == 1 else "nodes "
        clauses.append(f"{count} {noun}{misfit.one if count == 1 else misfit.many}")
    if rest := sum(count for _, count in ranked[MOST_CAUSES:]):
        clauses.append(f"{rest} more for other reasons")
    return ", ".join(clauses) or "the cluster has no nodes"
