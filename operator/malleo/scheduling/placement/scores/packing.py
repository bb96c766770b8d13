"""Takes the fullest node and GPU, so that others stay wholly free. CPU work avoids GPU nodes."""

from malleo.scheduling.devices.shared_gpu import use_of
from malleo.scheduling.model.devices import GPU, WHOLE, WHOLE_GPU, Device, GpuFraction
from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.state.cluster import Cluster, Node

TIE_BREAK = 1e-4


def packing(cluster: Cluster, node: Node, shape: PodTemplateInfo, device: Device | None) -> float:
    fullness, pod = _fullness(cluster, node, shape, device), shape.footprint
    if GPU not in node.allocatable or (pod.share and pod.share.affinity):
        return fullness
    if cluster.mix.typical:  # fragmentation knows better
        fullness *= TIE_BREAK
    return fullness if pod.share or WHOLE_GPU in pod.requests else fullness - 2


def _fullness(cluster: Cluster, node: Node, shape: PodTemplateInfo, device: Device | None) -> float:
    used = cluster.accounts[node.name].used
    shares = [
        (used[resource] + amount) / node.allocatable[resource]
        for resource, amount in shape.footprint.requests.items()
        if resource != "pods"
    ]
    if device and (share := shape.footprint.share):
        return _on_device(cluster, node, device, share) + max(shares) * TIE_BREAK
    # Nothing would stop pods that request nothing from piling up, so they spread.
    return max(shares) if shares else -used["pods"] / node.allocatable.get("pods", 1)


def _on_device(cluster: Cluster, node: Node, device: Device, share: GpuFraction) -> float:
    """Best fit keeps whole GPUs free. Worst fit leaves room for the rest of an affinity."""
    use = use_of(cluster, node, device)
    fullness = use.time / WHOLE
    if share.affinity:
        return -fullness
    if device.memory:
        fullness = max(fullness, use.memory_on(device) / device.memory)
    if any(use.affinities.values()):
        return 2 - fullness
    return 2 + fullness if use.time else 0
