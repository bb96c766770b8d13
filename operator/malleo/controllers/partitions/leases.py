"""Titles and pleas as Lease objects, which the API server swaps by their resourceVersion.

A node with no title is its home partition's. A title that is given away names the newest pod
version that its holder had seen, and the next holder waits until its own watch has come as far.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from zlib import crc32

import orjson

from malleo.api.objects import GROUP, Json
from malleo.controllers.framework.dependencies import Context
from malleo.controllers.partitions.membership import COUNT_LABEL, FIRST, RECORD_LABEL
from malleo.kube.client import ApiError
from malleo.kube.resources import LEASES
from malleo.kube.watch import Watch
from malleo.scheduling.partitions.ownership import Bid, NodeOwnership, Precedence
from malleo.scheduling.partitions.remote_workloads import PreemptionRequest
from malleo.scheduling.partitions.stealing import NodeStealing

log = logging.getLogger(__name__)

CONTENT = f"{GROUP}/content"
RETRY_SECONDS = 0.5


class Records:
    def __init__(
        self,
        context: Context,
        territory: NodeStealing,
        partitions: int,
        changed: Callable[[], None],
        pleaded: Callable[[PreemptionRequest], None],
    ) -> None:
        self.arriving: dict[str, NodeOwnership] = {}
        """The titles whose pods the watch has yet to show."""
        self._kube = context.kube
        self._pods = context.mirror.pods
        self._namespace = context.mirror.namespace
        self._territory = territory
        self._partitions = partitions
        self._changed = changed
        self._pleaded = pleaded
        self._nodes: dict[str, str] = {}
        """By their titles' names."""
        self._stored: dict[str, tuple[Json, int]] = {}
        selector = f"{RECORD_LABEL},{COUNT_LABEL}={partitions}"
        self.watch = Watch(
            self._kube, LEASES, self._put, self._remove, self._namespace, labelSelector=selector
        )

    def catch_up(self) -> None:
        for node in list(self.arriving):
            if self._pods.has_reached(self._stored[node][1]):
                self._territory.see(node, self.arriving.pop(node))

    async def swap(self, node: str, title: NodeOwnership) -> None:
        """Whether it held or another's did, the watch will tell."""
        name = f"{FIRST}-{self._partitions}-{node[:200].rstrip('.-')}-{crc32(node.encode()):08x}"
        meta, pods = self._stored.get(node, ({}, 0))
        if title.holder != self._territory.title(node).holder:
            pods = max(pods, self._pods.newest)
        bid = title.bid and [list(title.bid.precedence), title.bid.partition]
        lease = self._lease(
            "title", {"node": node, "holder": title.holder, "bid": bid, "pods": pods}
        )
        lease["metadata"] |= {"name": name, "resourceVersion": meta.get("resourceVersion")}
        try:
            await (self._kube.replace if meta else self._kube.create)(LEASES, lease)
        except ApiError as error:
            if error.status != 409:
                log.warning("the title to %s: %s", node, error)
            await asyncio.sleep(RETRY_SECONDS)
            self._territory.swap_failed(node)
            self._changed()

    async def discard(self, node: str) -> None:
        """For a node that has gone."""
        if node in self._stored and self._territory.holds(node):
            meta = self._stored[node][0]
            with suppress(ApiError):
                await self._kube.delete(LEASES, self._namespace, meta["name"], meta["uid"])

    async def plead(self, plea: PreemptionRequest) -> None:
        """It is a message: the watches show it, so it need not stay."""
        lease = self._lease("plea", asdict(plea))
        lease["metadata"]["generateName"] = f"{FIRST}-plea-"
        try:
            meta = (await self._kube.create(LEASES, lease))["metadata"]
            await self._kube.delete(LEASES, self._namespace, meta["name"], meta["uid"])
        except ApiError as error:
            log.warning("asking for room for %s: %s", plea.newcomer, error)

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
        if meta["labels"][RECORD_LABEL] == "plea":
            if self.watch.synced.is_set():  # else its sender died before it could delete it
                self._pleaded(PreemptionRequest(**content))
            return
        node, bid = content["node"], content["bid"]
        title = NodeOwnership(content["holder"], bid and Bid(Precedence(*bid[0]), bid[1]))
        self._nodes[meta["name"]] = node
        kept = {key: meta[key] for key in ("name", "uid", "resourceVersion")}
        self._stored[node], self.arriving[node] = (kept, content["pods"]), title
        self._territory.see(node, title, caught_up=False)
        self.catch_up()
        self._changed()

    def _remove(self, lease: Json) -> None:
        if node := self._nodes.pop(lease["metadata"]["name"], None):
            del self._stored[node]
            self.arriving.pop(node, None)
            self._territory.see(node, None)
            self._changed()
