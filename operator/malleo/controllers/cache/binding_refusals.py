"""Remembers the nodes on which kube-scheduler would not bind a pinned pod.

kube-scheduler knows things that the ledger does not, such as a node's limit on attached volumes.
The pod's replacement is then planned for another node.
"""

import asyncio
import re
from collections.abc import Callable

from malleo.api.objects import NODE_ANNOTATION, Json, controller
from malleo.controllers.translate import pod_status as podstatus

LASTING_SECONDS = 10
"""kube-scheduler may merely not have seen yet that another pod has left."""
REMEMBERED_SECONDS = 600

# A cause that holds on every node, such as a missing claim, comes without a count of nodes.
_BY_NODE = re.compile(r"nodes are available: \d+ ")


class Refusals:
    def __init__(self, changed: Callable[[str], None]) -> None:
        """`changed` gets the namespace."""
        self.pods: set[str] = set()
        """The UIDs of the pods that have been refused for long enough to be replaced."""
        self._changed = changed
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._nodes: dict[tuple[str, str], frozenset[str]] = {}

    def of(self, namespace: str, owner: str | None) -> frozenset[str]:
        """By the UID of the pods' controlling owner."""
        return self._nodes.get((namespace, owner or ""), frozenset())

    def see(self, pod: Json) -> None:
        meta = pod["metadata"]
        node, owner = meta.get("annotations", {}).get(NODE_ANNOTATION), controller(pod)
        message = podstatus.condition(pod, "PodScheduled").get("message", "")
        if not (node and owner and podstatus.is_unschedulable(pod) and _BY_NODE.search(message)):
            self.forget(meta["uid"])
        elif meta["uid"] not in self._timers:
            self._timers[meta["uid"]] = asyncio.get_running_loop().call_later(
                LASTING_SECONDS, self._note, meta["uid"], (meta["namespace"], owner["uid"]), node
            )

    def forget(self, uid: str) -> None:
        self.pods.discard(uid)
        if timer := self._timers.pop(uid, None):
            timer.cancel()

    def _note(self, uid: str, owner: tuple[str, str], node: str) -> None:
        self.pods.add(uid)
        self._nodes[owner] = self.of(*owner) | {node}
        asyncio.get_running_loop().call_later(REMEMBERED_SECONDS, self._expire, owner, node)
        self._changed(owner[0])

    def _expire(self, owner: tuple[str, str], node: str) -> None:
        if others := self._nodes.pop(owner, frozenset()) - {node}:
            self._nodes[owner] = others
        self._changed(owner[0])
