"""Shared GPUs beside a device plugin.

There the plugin chooses the GPU. So a share is first seated on an unnamed one, a holder pod
requests a whole GPU and reports which it got, and the seats move to that.

    unnamed ──► held ──► dismissed, once its last share has gone

While it holds, a holder's seat counts for nothing. The node is charged for one as long as the GPU
has any share, so lifting them all in a transaction frees the whole GPU.
"""

from malleo.scheduling.model.devices import is_unnamed
from malleo.scheduling.state.cluster import Allocation
from malleo.scheduling.state.ledger import Ledger

LEAVING_SECONDS = 30


def hold(ledger: Ledger, holder: Allocation, device: str) -> list[Allocation]:
    """Notes what it holds, and returns the seats that have thereby got a named GPU."""
    cluster = ledger.cluster
    assert holder.node is not None
    if holder.leaves_by is not None or holder.holds == device:
        return []
    if device in cluster.accounts[holder.node].holders:
        dismiss(ledger, holder, float("inf"))
        return []
    moved = seats_on(ledger, holder.node, holder.holds) if is_unnamed(holder.holds) else []
    with cluster.changing(holder):
        holder.holds = device
    for seat in moved:
        with cluster.changing(seat):
            seat.device = device
    ledger.room_changed = True
    return moved


def dismiss(ledger: Ledger, holder: Allocation, leaves_by: float) -> None:
    """From now on it is a pod like any other that is leaving."""
    with ledger.cluster.changing(holder):
        holder.holds = None
    if holder.leaves_by is None:
        ledger.expect_to_leave([holder], leaves_by)


def dismiss_idle(ledger: Ledger, now: float) -> None:
    for holder in list(ledger.cluster.holders):
        assert holder.node is not None
        idle = holder.holds not in ledger.cluster.accounts[holder.node].shared
        if idle and ledger.governs(holder.node):
            dismiss(ledger, holder, now + LEAVING_SECONDS)


def unheld(ledger: Ledger) -> dict[tuple[str, str], list[Allocation]]:
    """By node and GPU, the shares that need a holder and have none. Promises can wait."""
    found: dict[tuple[str, str], list[Allocation]] = {}
    for seat in ledger.cluster.shares:
        assert seat.node is not None and seat.device is not None
        account = ledger.cluster.accounts[seat.node]
        lacks = account.needs_holders and seat.device not in account.holders
        if lacks and not seat.promised and ledger.governs(seat.node):
            found.setdefault((seat.node, seat.device), []).append(seat)
    return found


def seats_on(ledger: Ledger, node: str, device: str | None) -> list[Allocation]:
    return [
        seat for seat in ledger.cluster.accounts[node].seats if device and seat.device == device
    ]


def unseat(ledger: Ledger, seats: list[Allocation]) -> None:
    """Takes back seats that have no pod yet. The next plan finds their workloads others."""
    for seat in seats:
        if not seat.promised and (workload := ledger.workloads.get(seat.owner or "")):
            (member,) = (member for member, own in workload.seats.items() if own is seat)
            ledger.release(workload, member, None)


def shun(ledger: Ledger, node: str, shunned: bool) -> None:
    (ledger.cluster.shunned.add if shunned else ledger.cluster.shunned.discard)(node)
    ledger.cluster.touch(node)
    ledger.room_changed = True
