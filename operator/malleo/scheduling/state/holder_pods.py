"""A holder pod's life in the ledger.

Where a device plugin chooses the GPU, a share is first assigned an unnamed one. A holder pod then
requests a whole GPU and reports which it got, and the shares move to that GPU.

    holds an unnamed GPU ──► holds a named GPU ──► dismissed, once the GPU's last share has gone

A holder's own allocation counts for nothing while it holds a GPU. The node is charged for it
through the shares, so removing all of them in a trial frees the whole GPU.
"""

import math

from malleo.scheduling.model.devices import is_unnamed
from malleo.scheduling.model.nodes import Allocation
from malleo.scheduling.state.changes import CapacityFreed, NodeStateChanged
from malleo.scheduling.state.ledger import Ledger

LEAVING_SECONDS = 30


def hold(ledger: Ledger, holder: Allocation, device: str) -> list[Allocation]:
    """Notes which GPU the holder has, and returns the shares that thereby got a named GPU."""
    cluster = ledger.cluster
    assert holder.node is not None
    if holder.leaves_by is not None or holder.holds == device:
        return []
    if device in cluster.gpus.nodes[holder.node].holders:
        dismiss(ledger, holder, math.inf)
        return []
    moved = cluster.gpus.shares_on(holder.node, holder.holds) if is_unnamed(holder.holds) else []
    cluster.update([holder], holds=device)
    cluster.update(moved, device=device)
    ledger.changes.emit(CapacityFreed())
    return moved


def dismiss(ledger: Ledger, holder: Allocation, leaves_by: float) -> None:
    """From now on, the holder counts like any other pod that is leaving."""
    ledger.cluster.update([holder], holds=None)
    if holder.leaves_by is None:
        ledger.expect_to_leave([holder], leaves_by)


def dismiss_idle(ledger: Ledger, now: float) -> None:
    gpus = ledger.cluster.gpus
    for holder in list(gpus.holders):
        node = holder.node or ""
        if not gpus.shares_on(node, holder.holds) and ledger.owns(node):
            dismiss(ledger, holder, now + LEAVING_SECONDS)


def unheld(ledger: Ledger) -> dict[tuple[str, str], list[Allocation]]:
    """The shares that need a holder and have none, by node and GPU. Nominations can wait."""
    return {
        (node, device): shares
        for node, gpus in ledger.cluster.gpus.nodes.items()
        for device, account in (gpus.shared.items() if gpus.has_plugin else ())
        if device not in gpus.holders and ledger.owns(node)
        if (shares := [each for each in account.allocations if not each.is_nominated])
    }


def release_shares(ledger: Ledger, shares: list[Allocation]) -> None:
    """Takes back allocations that have no pod yet. The next cycle places those pods again."""
    for share in shares:
        if workload := ledger.workloads.get(share.owner or ""):
            pods = [pod for pod, each in workload.allocations.items() if each is share]
            ledger.release(workload, pods, None)


def back_off(ledger: Ledger, node: str, backed_off: bool) -> None:
    """While a node is backed off, no share goes to a GPU of it that would need a new holder."""
    ledger.cluster.gpus.nodes[node].backed_off = backed_off
    ledger.changes.emit(NodeStateChanged(node))
    ledger.changes.emit(CapacityFreed())
