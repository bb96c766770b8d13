"""Puts a pod where it adds the least to the GPU capacity that typical pods could not use.

This is the FGD of Weng and others (USENIX ATC 2023), with two additions: the typical pods are
learned, and GPUs count as lost in so far as their node lacks the CPU or memory to go with them.
"""

from functools import lru_cache

from malleo.scheduling.model.devices import GPU, WHOLE, WHOLE_GPU, Device
from malleo.scheduling.model.nodes import Node
from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.placement.node_index import NodeIndex, NodeScore
from malleo.scheduling.state.gpu_demand import GpuPodSize, TypicalPods


def fragmentation(index: NodeIndex, template: PodTemplateInfo) -> NodeScore | None:
    """In GPUs. A share with an affinity is left out, as it needs space for the others."""
    cluster, share = index.cluster, template.pod.share
    if (typical := cluster.gpu_demand.typical) is None or (share and share.affinity):
        return None
    pod = GpuPodSize.of(template.pod.requests)

    def score(node: Node, device: Device | None) -> float:
        if GPU not in node.allocatable:
            return 0
        account, gpus = cluster.accounts[node.name], cluster.gpus.nodes[node.name]
        cpu, memory = account.free(node, "cpu"), account.free(node, "memory")
        parts = [WHOLE - use.time for use in gpus.shared.values()]
        taken = account.used[WHOLE_GPU] if gpus.has_plugin else len(parts)
        whole = node.allocatable[GPU] // WHOLE - taken
        before = _lost(typical, cpu, memory, whole, tuple(sorted(parts)))
        if device is None:
            whole -= pod.gpu // WHOLE
        elif use := gpus.shared.get(device.id):
            parts[parts.index(WHOLE - use.time)] -= pod.gpu
        else:
            whole, parts = whole - 1, [*parts, WHOLE - pod.gpu]
        after = _lost(typical, cpu - pod.cpu, memory - pod.memory, whole, tuple(sorted(parts)))
        return round((before - after) / WHOLE, 6)  # so that equal losses compare as equal

    return score


@lru_cache(maxsize=2**16)
def _lost(typical: TypicalPods, cpu: int, memory: int, whole: int, parts: tuple[int, ...]) -> float:
    """For a node with that much free, in `whole` idle GPUs and `parts` of shared ones."""
    free = whole * WHOLE + sum(parts)
    lost = 0.0
    for gpu, sizes in typical.by_gpu:
        if gpu > (whole * WHOLE if whole else max(parts, default=0)):
            lost += free * sum(fraction for _, _, fraction in sizes)
            continue
        too_small = sum(part for part in parts if part < gpu)
        for pod_cpu, pod_memory, fraction in sizes:
            lost += fraction * (too_small if pod_cpu <= cpu and pod_memory <= memory else free)
    ratios = (cpu, typical.cpu_per_gpu), (memory, typical.memory_per_gpu)
    usable = min((have / need for have, need in ratios if need), default=free)
    return lost + max(0, free - usable)
