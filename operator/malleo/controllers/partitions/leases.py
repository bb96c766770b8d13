"""Stores node ownership and preemption requests in Leases, which the API server swaps by version.

A node with no such Lease belongs to its home partition. When a node is given away, its Lease names
the newest pod version that the old owner had seen. The new owner waits until its own watch has come
as far.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from zlib import crc32

import orjson

from malleo.api.objects import GROUP, Json
from malleo.controllers.framework.dependencies import Dependencies
from malleo.controllers.partitions.membership import COUNT_LABEL, FIRST, RECORD_LABEL
from malleo.kube.client import ApiError
from malleo.kube.resources import LEASES, PODS
from malleo.kube.watch import Watch
from malleo.scheduling.partitions.ownership import Bid, NodeOwnership, Precedence
from malleo.scheduling.partitions.remote_workloads import PreemptionRequest
from malleo.scheduling.partitions.stealing import NodeStealing

log = logging.getLogger(__name__)

CONTENT = f"{GROUP}/content"
OWNERSHIP, REQUEST = "title", "plea"
"""The values of RECORD_LABEL, which controllers of earlier releases read too."""
RETRY_SECONDS = 0.5


class PartitionLeases:
    def __init__(
        self,
        deps: Dependencies,
        stealing: NodeStealing,
        changed: Callable[[], None],
        requested: Callable[[PreemptionRequest], None],
    ) -> None:
        self.arriving: dict[str, NodeOwnership] = {}
        """The ownership of each node on which the watch has yet to show the old owner's pods."""
        self._kube = deps.kube
        self._pods = deps.cache.watches[PODS]
        self._namespace = deps.options.namespace
        self._partitions = deps.options.partitions
        self._stealing = stealing
        self._changed = changed
        self._requested = requested
        self._nodes: dict[str, str] = {}
        """By the name of the node's Lease."""
        self._stored: dict[str, tuple[Json, int]] = {}
        """The metadata of each node's Lease, and the pod version in the Lease."""
        self.watch = Watch(
            self._kube,
            LEASES,
            self._put,
            self._remove,
            self._namespace,
            outcome=deps.set_aside.note_reading,
            labelSelector=f"{RECORD_LABEL},{COUNT_LABEL}={self._partitions}",
        )

    def catch_up(self) -> None:
        for node in list(self.arriving):
            if self._pods.has_reached(self._stored[node][1]):
                self._stealing.observe(node, self.arriving.pop(node))

    async def swap(self, node: str, wanted: NodeOwnership) -> None:
        """The watch will show whether this swap or another partition's took effect."""
        name = f"{FIRST}-{self._partitions}-{node[:200].rstrip('.-')}-{crc32(node.encode()):08x}"
        meta, pods = self._stored.get(node, ({}, 0))
        if wanted.owner != self._stealing.ownership(node).owner:
            pods = max(pods, self._pods.newest)
        bid = wanted.bid and [list(wanted.bid.precedence), wanted.bid.partition]
        lease = self._lease(
            OWNERSHIP, {"node": node, "holder": wanted.owner, "bid": bid, "pods": pods}
        )
        lease["metadata"] |= {"name": name, "resourceVersion": meta.get("resourceVersion")}
        try:
            await (self._kube.replace if meta else self._kube.create)(LEASES, lease)
        except ApiError as error:
            if error.status != 409:
                log.warning("changing the ownership of %s: %s", node, error)
            await asyncio.sleep(RETRY_SECONDS)
            self._stealing.swap_failed(node)
            self._changed()

    async def discard(self, node: str) -> None:
        """For a node that has gone."""
        if node in self._stored and self._stealing.owns(node):
            meta = self._stored[node][0]
            with suppress(ApiError):
                await self._kube.delete(LEASES, self._namespace, meta["name"], meta["uid"])

    async def send(self, request: PreemptionRequest) -> None:
        """The other controllers' watches show the Lease, so it is deleted again at once."""
        lease = self._lease(REQUEST, asdict(request))
        lease["metadata"]["generateName"] = f"{FIRST}-{REQUEST}-"
        try:
            meta = (await self._kube.create(LEASES, lease))["metadata"]
            await self._kube.delete(LEASES, self._namespace, meta["name"], meta["uid"])
        except ApiError as error:
            log.warning("asking for capacity for %s: %s", request.newcomer, error)

    def _lease(self, kind: str, content: Json) -> Json:
        metadata = {
            "namespace": self._namespace,
            "labels": {RECORD_LABEL: kind, COUNT_LABEL: str(self._partitions)},
            "annotations": {CONTENT: orjson.dumps(content).decode()},
        }
        return {"metadata": metadata}

    def _put(self, lease: Json) -> None:
        meta = lease["metadata"]
        content = orjson.loads(meta["annotations"][CONTENT])
        if meta["labels"][RECORD_LABEL] == REQUEST:
            # A request in the first list was left behind by a sender that died.
            if self.watch.synced.is_set():
                self._requested(PreemptionRequest(**content))
            return
        node, bid = content["node"], content["bid"]
        ownership = NodeOwnership(content["holder"], bid and Bid(Precedence(*bid[0]), bid[1]))
        self._nodes[meta["name"]] = node
        kept = {key: meta[key] for key in ("name", "uid", "resourceVersion")}
        self._stored[node], self.arriving[node] = (kept, content["pods"]), ownership
        self._stealing.observe(node, ownership, caught_up=False)
        self.catch_up()
        self._changed()

    def _remove(self, lease: Json) -> None:
        if node := self._nodes.pop(lease["metadata"]["name"], None):
            del self._stored[node]
            self.arriving.pop(node, None)
            self._stealing.observe(node, None)
            self._changed()
