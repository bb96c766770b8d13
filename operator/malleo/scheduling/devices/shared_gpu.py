"""Which of a node's GPUs can take a share, and if none, the words for it."""

from collections.abc import Iterator
from itertools import count

from malleo.scheduling.model.devices import (
    HOLDER,
    WHOLE,
    WHOLE_GPU,
    Device,
    DeviceAccount,
    GpuFraction,
    is_unnamed,
    unnamed,
)
from malleo.scheduling.model.pods import PodInfo
from malleo.scheduling.placement.filters import FilterFailure
from malleo.scheduling.state.cluster import Allocation, Cluster, Node

NO_GPU = FilterFailure.has("no GPU that an agent has reported")
SILENT = FilterFailure.has("a GPU agent whose heartbeat is overdue")
SLICED = FilterFailure.has(f"more {WHOLE_GPU} than GPUs, so the device plugin shares them already")
UNHEALTHY = FilterFailure.has("no such GPU that is healthy")
SHUNNED = FilterFailure("could not start a GPU's holder pod", "could not start a GPU's holder pod")
NOT_OURS_TO_CHOOSE = FilterFailure.has("a device plugin, which chooses the GPU that is shared next")
NO_TIME = FilterFailure.lacks("GPU time")
NO_MEMORY = FilterFailure.lacks("GPU memory")

_IDLE = DeviceAccount()


def devices_for(cluster: Cluster, node: Node, pod: PodInfo) -> list[Device] | FilterFailure:
    assert pod.share is not None
    suitable = _suitable(node, pod.share)
    if isinstance(suitable, FilterFailure):
        return suitable
    offered = list(_offered(cluster, node, suitable))
    if (label := pod.share.affinity) and (home := cluster.affinities.get(label)):
        offered = [device for device in offered if (node.name, device.id) in home]
        if not offered:
            return FilterFailure.has(f'no such GPU with the others of the affinity "{label[1]}"')
    verdicts = [(device, _objection(cluster, node, device, pod)) for device in offered]
    misfits = (misfit for _, misfit in verdicts if misfit)
    return [d for d, misfit in verdicts if not misfit] or next(misfits, NOT_OURS_TO_CHOOSE)


def can_take(cluster: Cluster, name: str, device_id: str, seats: list[Allocation]) -> bool:
    """Whether the GPU that a device plugin has chosen will do for seats on an unnamed one."""
    node, shares = cluster.nodes.get(name), [s.footprint.share for s in seats if s.footprint.share]
    device = next((d for d in node.devices if d.id == device_id), None) if node else None
    if device is None or not device.healthy or device_id in cluster.accounts[name].shared:
        return False
    return sum(share.memory_on(device) for share in shares) <= device.memory and all(
        share.device in (None, device_id) and (not share.models or device.model in share.models)
        for share in shares
    )


def memory_of(cluster: Cluster, seat: Allocation) -> int:
    """The bytes of its GPU that a seat may use, or 0 if that has no known size."""
    node, share = cluster.nodes.get(seat.node or ""), seat.footprint.share
    devices = (device for device in (node.devices if node else ()) if device.id == seat.device)
    return share.memory_on(next(devices, Device(""))) if share else 0


def use_of(cluster: Cluster, node: Node, device: Device) -> DeviceAccount:
    return cluster.accounts[node.name].shared.get(device.id, _IDLE)


def _suitable(node: Node, share: GpuFraction) -> list[Device] | FilterFailure:
    """Whoever else is on them."""
    devices = list(node.devices)
    if not devices:
        return NO_GPU
    if share.device and not (devices := [d for d in devices if d.id == share.device]):
        return FilterFailure.has(f"no GPU {share.device}")
    if share.models and not (devices := [d for d in devices if d.model in share.models]):
        return FilterFailure.has(f"no GPU of the model {' or '.join(sorted(share.models))}")
    if share.memory and not (devices := [d for d in devices if d.memory >= share.memory]):
        return FilterFailure.has(f"no GPU with {share.memory // 2**20} MiB of memory")
    if node.agent_silent:
        return SILENT
    if node.allocatable.get(WHOLE_GPU, 0) > len(node.devices):
        return SLICED
    return [device for device in devices if device.healthy] or UNHEALTHY


def _offered(cluster: Cluster, node: Node, suitable: list[Device]) -> Iterator[Device]:
    account = cluster.accounts[node.name]
    if not account.needs_holders:
        yield from suitable
        return
    yield from (device for device in suitable if device.id in account.holders)
    # The plugin may choose any of the others, so each must do, and the least of them counts.
    others = [d for d in node.devices if d.healthy and d.id not in account.holders]
    if others and all(device in suitable for device in others):
        model, memory = others[0].model, min(device.memory for device in others)
        asked = {*filter(is_unnamed, account.shared), *filter(is_unnamed, account.holders)}
        new = next(name for name in map(unnamed, count()) if name not in asked)
        yield from (Device(name, model, memory) for name in [*sorted(asked), new])


def _objection(cluster: Cluster, node: Node, device: Device, pod: PodInfo) -> FilterFailure | None:
    share, account = pod.share, cluster.accounts[node.name]
    assert share is not None
    if (use := account.shared.get(device.id)) is None:
        return _holder_objection(cluster, node, device, pod) if account.needs_holders else None
    if account.needs_holders and _is_spoken_for(cluster, node, device):
        return FilterFailure.lacks(f"{WHOLE_GPU} for a GPU's holder pod")
    that = "a GPU"
    if share.affinity and use.affinities[share.affinity]:
        that = f'the GPU of the affinity "{share.affinity[1]}"'
    if share.anti_affinity and use.anti_affinities[share.anti_affinity]:
        return FilterFailure.has(f'the antiAffinity "{share.anti_affinity[1]}" on {that} already')
    if use.exclusions[share.exclusion] < use.exclusions.total():
        return FilterFailure.has(f"shares with another exclusion on {that}")
    if use.time + share.time > WHOLE:
        return NO_TIME
    if use.memory_on(device) + share.memory_on(device) > device.memory:
        return NO_MEMORY
    return None


def _is_spoken_for(cluster: Cluster, node: Node, device: Device) -> bool:
    """A promise may count on its holder's going, or on another's going before its holder comes."""
    if all(cluster.free(node, resource) >= 0 for resource in HOLDER):
        return False
    seats = (seat for seat in cluster.accounts[node.name].seats if seat.device == device.id)
    return all(seat.promised or seat.leaves_by is not None for seat in seats)


def _holder_objection(
    cluster: Cluster, node: Node, device: Device, pod: PodInfo
) -> FilterFailure | None:
    if node.name in cluster.shunned and device.id not in cluster.accounts[node.name].holders:
        return SHUNNED
    for resource, amount in HOLDER.items():
        if cluster.free(node, resource) < amount + pod.requests.get(resource, 0):
            return FilterFailure.lacks(f"{resource} for a GPU's holder pod")
    return None
