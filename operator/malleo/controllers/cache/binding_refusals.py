"""Remembers the nodes on which kube-scheduler would not bind a pinned pod.

kube-scheduler knows things that the ledger does not, such as a node's limit on attached volumes.
The pod's replacement is then planned for another node.
"""

import asyncio
import re

from malleo.api.objects import NODE_ANNOTATION, Json, controller
from malleo.controllers.cache.indexes import Index, Subscriptions
from malleo.controllers.translate import pod_status

LASTING_SECONDS = 10
"""Until then, kube-scheduler may merely not have seen that another pod has left the node."""
REMEMBERED_SECONDS = 600

# A cause that holds on every node, such as a missing claim, comes without a count of nodes.
_BY_NODE = re.compile(r"nodes are available: \d+ ")


class BindingRefusals:
    def __init__(self, subscriptions: Subscriptions) -> None:
        self.nodes = Index[tuple[str, str], str](subscriptions)
        """The node of each pod that was refused for long enough to be replaced, by the pod's
        namespace and its controller's UID. An entry outlives its pod."""
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def see(self, pod: Json) -> None:
        meta = pod["metadata"]
        node, owner = meta.get("annotations", {}).get(NODE_ANNOTATION), controller(pod)
        message = pod_status.condition(pod, "PodScheduled").get("message", "")
        if not (node and owner and pod_status.is_unschedulable(pod) and _BY_NODE.search(message)):
            self.forget(meta["uid"])
        elif meta["uid"] not in self._timers:
            self._timers[meta["uid"]] = asyncio.get_running_loop().call_later(
                LASTING_SECONDS, self._note, meta["uid"], (meta["namespace"], owner["uid"]), node
            )

    def forget(self, uid: str) -> None:
        if timer := self._timers.pop(uid, None):
            timer.cancel()

    def _note(self, uid: str, owner: tuple[str, str], node: str) -> None:
        self.nodes.put(uid, node, owner)
        asyncio.get_running_loop().call_later(REMEMBERED_SECONDS, self.nodes.remove, uid)
