"""Makes and removes the pods that keep shared GPUs from a device plugin's other users.

`scheduling.holders` has a holder's life in the ledger. What a pod reports goes there at once, and
one reconciler does the writes for all nodes.
"""

import asyncio
import time
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import chain

from malleo.controllers.framework.dependencies import Context
from malleo.controllers.framework.workqueue import Reconciler
from malleo.controllers.translate.holder_pods import Holder
from malleo.kube.batches import in_batches
from malleo.kube.client import ApiError
from malleo.kube.resources import PODS
from malleo.runtimes import gpu
from malleo.scheduling.devices.shared_gpu import can_take
from malleo.scheduling.model.devices import is_unnamed
from malleo.scheduling.model.workload import Workload
from malleo.scheduling.state import holder_pods as holders
from malleo.scheduling.state.cluster import Allocation

START_SECONDS = 60
"""The agent has brought the image to the node already."""
SHUN_SECONDS = 60


class Holders(Reconciler):
    def __init__(self, context: Context, find: Callable[[Workload], Reconciler | None]) -> None:
        super().__init__(context, "GPU holders")
        self._ledger = context.ledger
        self._find = find
        self._retired: set[str] = set()
        """The holders that hold nothing any more."""
        self._evicted: set[str] = set()

    def ledger_changed(self, delay: float = 0) -> None:
        if self._ledger.cluster.shares or any(self._context.mirror.holders):
            self.wake(delay)

    def observe(self, node: str) -> None:
        for holder in self._context.mirror.holders.of(node).values():
            if holder.uid not in self._retired and (why := holder.failure or self._count(holder)):
                self._lose(holder, why)
        self._context.ledger_changed()
        self.wake()

    def _count(self, holder: Holder) -> str | None:
        """Notes what it holds, or says why it cannot hold that."""
        ledger, device = self._ledger, holder.device
        if (seat := ledger.allocation_of(holder.uid)) is None or seat.leaves_by is not None:
            return None
        if device and seat.holds and device != seat.holds:
            if not is_unnamed(seat.holds):
                return f"came back with another GPU, {device}"
            seats = holders.seats_on(ledger, holder.node, seat.holds)
            if not can_take(ledger.cluster, holder.node, device, seats):
                return f"was given {device}, which cannot take the share"
        for moved in holders.hold(ledger, seat, device or seat.holds or holder.slot):
            if reconciler := self._owner(moved):
                reconciler.wake()
        return None

    def _lose(self, holder: Holder, why: str) -> None:
        self._retired.add(holder.uid)
        seat = self._ledger.allocation_of(holder.uid)
        started = not is_unnamed(seat.holds) if seat else holder.device is not None
        if seat is not None:
            holders.dismiss(self._ledger, seat, time.time() + holders.LEAVING_SECONDS)
        if not started and holder.slot not in self._ledger.cluster.accounts[holder.node].holders:
            self._give_up(holder.node, holder.slot, why)

    def _give_up(self, node: str, slot: str, why: str) -> None:
        """Its shares are placed again, and for a while not on a new GPU of that node."""
        if seats := holders.seats_on(self._ledger, node, slot):
            self._unseat(seats, f"the GPU's holder pod on {node} {why}")
            self._shun(node, True)
            asyncio.get_running_loop().call_later(SHUN_SECONDS, self._shun, node, False)

    def _shun(self, node: str, shunned: bool) -> None:
        holders.shun(self._ledger, node, shunned)
        self._context.ledger_changed()

    def _unseat(self, seats: list[Allocation], why: str) -> None:
        for reconciler in {self._owner(seat) for seat in seats}:
            if reconciler:
                reconciler.record_event("HolderFailed", why, warning=True)
                reconciler.wake()
        holders.unseat(self._ledger, seats)

    def _owner(self, seat: Allocation) -> Reconciler | None:
        workload = self._ledger.workloads.get(seat.owner or "")
        return self._find(workload) if workload else None

    async def _reconcile(self) -> None:
        mirror = self._context.mirror
        everyone = [
            holder for node in mirror.holders for holder in mirror.holders.of(node).values()
        ]
        self._retired &= {holder.uid for holder in everyone}
        everyone = [holder for holder in everyone if self._ledger.governs(holder.node)]
        for holder in everyone:
            self._review(holder)
        self._evicted &= mirror.sharers.keys()
        unheld = holders.unheld(self._ledger)
        # It lets go of a GPU only after the last share has.
        spent = [
            holder
            for holder in everyone
            if holder.uid in self._retired
            and (holder.node, holder.device) not in unheld
            and (holder.grace is None or holder.grace > 1)
        ]
        exposed = [s for s in chain(*unheld.values()) if not is_unnamed(s.device)]
        if planned := [seat for seat in exposed if seat.pod is None]:
            self._unseat(planned, "the GPU's holder pod is gone")
            self._context.ledger_changed()
        await in_batches(
            chain(
                (self._create(node, slot) for node, slot in unheld if is_unnamed(slot)),
                (self._evict(seat.pod) for seat in exposed if seat.pod and not seat.terminating),
                map(self._delete, spent),
            )
        )

    def _review(self, holder: Holder) -> None:
        seat = self._ledger.allocation_of(holder.uid)
        if seat is None or seat.holds is None:
            self._retired.add(holder.uid)
        elif is_unnamed(seat.holds):
            if (left := holder.created + START_SECONDS - time.time()) > 0:
                self.wake(left)
            else:
                self._lose(holder, f"did not start in {START_SECONDS} s")

    async def _create(self, node: str, slot: str) -> None:
        context = self._context
        if (owner := context.mirror.gpu_nodes.references.get(node)) is None:
            self._give_up(node, slot, "has no GPUNode to belong to")
            return
        pod = gpu.holder(context.mirror.namespace, node, owner, slot, context.installation)
        try:
            context.mirror.pods.offer(await context.kube.create(PODS, pod))
        except ApiError as error:
            if error.transient:
                raise
            self._give_up(node, slot, f"was refused: {error}")

    async def _delete(self, holder: Holder) -> None:
        where = PODS, self._context.mirror.namespace, holder.name, holder.uid
        await self._context.kube.delete(*where, gracePeriodSeconds=1)

    async def _evict(self, uid: str) -> None:
        """The plugin may give its GPU to anyone now, so no disruption budget can keep it."""
        if uid in self._evicted or (name := self._context.mirror.sharers.get(uid)) is None:
            return
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "GPUNotHeld",
            # Without it, the disruption controller takes the condition for stale and resets it.
            "lastTransitionTime": datetime.now(UTC).isoformat(timespec="seconds"),
            "message": "no holder pod keeps its GPU from the device plugin's other users",
        }
        patch = {"metadata": {"uid": uid}, "status": {"conditions": [condition]}}
        try:
            await self._context.kube.patch(PODS, *name, patch, "status", strategic=True)
        except ApiError as error:
            if error.transient:
                raise
        await self._context.kube.delete(PODS, *name, uid)
        self._evicted.add(uid)
