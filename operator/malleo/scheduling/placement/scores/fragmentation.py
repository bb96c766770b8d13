"""Puts a pod where it adds the least to the GPU capacity that typical pods could not use.

That is the FGD of Weng and others (USENIX ATC 2023), with two additions: the typical pods are
learned, and GPUs count as lost in so far as their node lacks the CPU or memory to go with them.
"""

from functools import lru_cache

from malleo.scheduling.model.devices import GPU, WHOLE, WHOLE_GPU, Device
from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.state.cluster import Cluster, Node
from malleo.scheduling.state.gpu_demand import GpuPodSize, Typical


def fragmentation(
    cluster: Cluster, node: Node, shape: PodTemplateInfo, device: Device | None
) -> float:
    """In GPUs. It is 0 until the mix has been learned."""
    typical, account = cluster.mix.typical, cluster.accounts[node.name]
    if typical is None or GPU not in node.allocatable:
        return 0
    if (share := shape.footprint.share) and share.affinity:  # it needs room for the rest
        return 0
    pod = GpuPodSize.of(shape.footprint.requests)
    cpu, memory = cluster.free(node, "cpu"), cluster.free(node, "memory")
    parts = [WHOLE - use.time for use in account.shared.values()]
    taken = account.used[WHOLE_GPU] if account.needs_holders else len(parts)
    whole = node.allocatable[GPU] // WHOLE - taken
    before = _lost(typical, cpu, memory, whole, tuple(sorted(parts)))
    if device is None:
        whole -= pod.gpu // WHOLE
    elif use := account.shared.get(device.id):
        parts[parts.index(WHOLE - use.time)] -= pod.gpu
    else:
        whole, parts = whole - 1, [*parts, WHOLE - pod.gpu]
    after = _lost(typical, cpu - pod.cpu, memory - pod.memory, whole, tuple(sorted(parts)))
    return round((before - after) / WHOLE, 6)  # so that equal losses compare as equal


@lru_cache(maxsize=2**16)
def _lost(typical: Typical, cpu: int, memory: int, whole: int, parts: tuple[int, ...]) -> float:
    free = whole * WHOLE + sum(parts)
    lost = 0.0
    for gpu, asks in typical.by_gpu:
        if gpu > (whole * WHOLE if whole else max(parts, default=0)):
            lost += free * sum(part for _, _, part in asks)
            continue
        slivers = sum(part for part in parts if part < gpu)
        for its_cpu, its_memory, part in asks:
            lost += part * (slivers if its_cpu <= cpu and its_memory <= memory else free)
    ratios = (cpu, typical.cpu_per_gpu), (memory, typical.memory_per_gpu)
    usable = min((have / need for have, need in ratios if need), default=free)
    return lost + max(0, free - usable)
