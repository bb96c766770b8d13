"""Creates and removes the pods that keep shared GPUs from a device plugin's other users.

`scheduling.state.holder_pods` describes a holder's life in the ledger. What a holder reports goes
into the ledger at once, and one reconciler makes the writes for all nodes.
"""

import asyncio
import time
from datetime import UTC, datetime
from itertools import chain

from malleo.controllers.framework.dependencies import Dependencies
from malleo.controllers.framework.registry import Registry
from malleo.controllers.framework.workqueue import Reconciler
from malleo.controllers.translate.holder_pods import Holder
from malleo.kube.batches import in_batches
from malleo.kube.client import ApiError
from malleo.kube.resources import PODS
from malleo.runtimes import gpu
from malleo.scheduling.model.devices import is_unnamed
from malleo.scheduling.model.nodes import Allocation
from malleo.scheduling.state import holder_pods
from malleo.scheduling.state.changes import AllocationsChanged, NodeChanged

START_SECONDS = 60
"""A holder starts quickly, because the agent has brought the image to the node already."""
BACK_OFF_SECONDS = 60
REST_SECONDS = 0.1


class GpuHolders(Reconciler):
    def __init__(self, deps: Dependencies, registry: Registry) -> None:
        super().__init__(deps.queue, "GPU holders")
        self._deps = deps
        self._ledger = deps.ledger
        self._gpus = deps.ledger.cluster.gpus
        self._holders = deps.cache.pods.holders
        self._registry = registry
        self._retired: set[str] = set()
        """The UIDs of the holders that hold nothing any more."""
        self._evicted: set[str] = set()
        deps.cache.subscriptions.follow(self._holders, self._observe)
        deps.ledger.changes.subscribe(AllocationsChanged, self._allocations_changed)
        deps.ledger.changes.subscribe(NodeChanged, self._node_changed)
        for node in list(self._holders):
            self._observe(node)

    def _allocations_changed(self, change: AllocationsChanged) -> None:
        if not change.in_trial and any(b[0].device or b[0].holds for b in change.batches):
            self.wake()

    def _node_changed(self, change: NodeChanged) -> None:
        if change.name in self._gpus.nodes and self._gpus.nodes[change.name].shared:
            self.wake()  # A device plugin may have come to a node that has shares.

    def _observe(self, node: str) -> None:
        for holder in self._holders.of(node).values():
            if holder.uid not in self._retired and (why := holder.failure or self._count(holder)):
                self._retire(holder, why)
        self.wake()

    def _count(self, holder: Holder) -> str | None:
        """Notes which GPU the holder has, or returns why the holder cannot keep that GPU."""
        ledger, device = self._ledger, holder.device
        if (own := ledger.allocation_of(holder.uid)) is None or own.leaves_by is not None:
            return None
        if device and own.holds and device != own.holds:
            if not is_unnamed(own.holds):
                return f"came back with another GPU, {device}"
            node = ledger.cluster.nodes.get(holder.node)
            shares = self._gpus.shares_on(holder.node, own.holds)
            if node is None or not self._gpus.can_take(node, device, shares):
                return f"was given {device}, which cannot take the share"
        for share in holder_pods.hold(ledger, own, device or own.holds or holder.slot):
            if reconciler := self._registry.find(share.owner):
                reconciler.wake()
        return None

    def _retire(self, holder: Holder, why: str) -> None:
        self._retired.add(holder.uid)
        own = self._ledger.allocation_of(holder.uid)
        started = not is_unnamed(own.holds) if own else holder.device is not None
        if own is not None:
            holder_pods.dismiss(self._ledger, own, time.time() + holder_pods.LEAVING_SECONDS)
        if not started and holder.slot not in self._gpus.nodes[holder.node].holders:
            self._give_up(holder.node, holder.slot, why)

    def _give_up(self, node: str, slot: str, why: str) -> None:
        """The slot's shares are placed again, and for a while not on a new GPU of that node."""
        if shares := self._gpus.shares_on(node, slot):
            self._release(shares, f"the GPU's holder pod on {node} {why}")
            holder_pods.back_off(self._ledger, node, True)
            loop = asyncio.get_running_loop()
            loop.call_later(BACK_OFF_SECONDS, holder_pods.back_off, self._ledger, node, False)

    def _release(self, shares: list[Allocation], why: str) -> None:
        for reconciler in filter(None, {self._registry.find(each.owner) for each in shares}):
            reconciler.record_event("HolderFailed", why, warning=True)
            reconciler.wake()
        holder_pods.release_shares(self._ledger, shares)

    async def _reconcile(self) -> None:
        self._rest(REST_SECONDS)
        holders = [holder for node in self._holders for holder in self._holders.of(node).values()]
        self._retired &= {holder.uid for holder in holders}
        holders = [holder for holder in holders if self._ledger.owns(holder.node)]
        for holder in holders:
            self._review(holder)
        self._evicted &= self._deps.cache.pods.gpu_sharers.keys()
        unheld = holder_pods.unheld(self._ledger)
        # A retired holder keeps its GPU until the last share has left the GPU.
        spent = [
            holder
            for holder in holders
            if holder.uid in self._retired
            and (holder.node, holder.device) not in unheld
            and (holder.grace is None or holder.grace > 1)
        ]
        exposed = [share for share in chain(*unheld.values()) if not is_unnamed(share.device)]
        if planned := [share for share in exposed if share.pod_uid is None]:
            self._release(planned, "the GPU's holder pod is gone")
        await in_batches(
            chain(
                (self._create(node, slot) for node, slot in unheld if is_unnamed(slot)),
                (self._evict(s.pod_uid) for s in exposed if s.pod_uid and not s.is_terminating),
                map(self._delete, spent),
            )
        )

    def _review(self, holder: Holder) -> None:
        own = self._ledger.allocation_of(holder.uid)
        if own is None or own.holds is None:
            self._retired.add(holder.uid)
        elif is_unnamed(own.holds):
            if holder.created + START_SECONDS > time.time():
                self.wake_at(holder.created + START_SECONDS)
            else:
                self._retire(holder, f"did not start in {START_SECONDS} s")

    async def _create(self, node: str, slot: str) -> None:
        deps = self._deps
        if (owner := deps.cache.nodes.gpu_nodes.get(node)) is None:
            self._give_up(node, slot, "has no GPUNode to belong to")
            return
        pod = gpu.holder(deps.options.namespace, node, owner, slot, deps.options.installation)
        try:
            deps.cache.watches[PODS].offer(await deps.kube.create(PODS, pod))
        except ApiError as error:
            if error.transient:
                raise
            self._give_up(node, slot, f"was refused: {error}")

    async def _delete(self, holder: Holder) -> None:
        where = PODS, self._deps.options.namespace, holder.name, holder.uid
        await self._deps.kube.delete(*where, gracePeriodSeconds=1)

    async def _evict(self, uid: str) -> None:
        """The plugin may give the pod's GPU to anyone now, so no disruption budget can keep it."""
        if uid in self._evicted or (name := self._deps.cache.pods.gpu_sharers.get(uid)) is None:
            return
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "GPUNotHeld",
            # With no time, the disruption controller takes the condition for stale and resets it.
            "lastTransitionTime": datetime.now(UTC).isoformat(timespec="seconds"),
            "message": "no holder pod keeps its GPU from the device plugin's other users",
        }
        patch = {"metadata": {"uid": uid}, "status": {"conditions": [condition]}}
        try:
            await self._deps.kube.patch(PODS, *name, patch, "status", strategic=True)
        except ApiError as error:
            if error.transient:
                raise
        await self._deps.kube.delete(PODS, *name, uid)
        self._evicted.add(uid)
