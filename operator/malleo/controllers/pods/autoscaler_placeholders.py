"""Shows node autoscalers the pods that wait, where they could not see them otherwise.

A placeholder is a copy of such a pod that says it is Unschedulable. It is never bound, and the
ledger does not count it. A ResourceQuota does, so there placeholders go before real pods are made.
"""

import copy
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from malleo.api.gpu import REQUEST_ANNOTATION
from malleo.api.objects import (
    GROUP,
    JOB_NAME_LABEL,
    PLACEHOLDER_LABEL,
    SCHEDULER,
    Json,
)
from malleo.controllers.cache.cluster_cache import Mirror
from malleo.controllers.placeholderpods import Placeholder
from malleo.controllers.translate.pod_status import UNSCHEDULABLE
from malleo.controllers.translate.pods import REQUIRED
from malleo.kube.batches import in_batches
from malleo.kube.client import ApiError, Client
from malleo.kube.resources import PODS
from malleo.runtimes.job import append
from malleo.scheduling.model.devices import WHOLE_GPU
from malleo.scheduling.model.workload import PendingReason, Reason
from malleo.scheduling.placement.topology import Topology
from malleo.scheduling.state.ledger import Ledger

MOST = 1000
"""For one workload. More follow as those are met."""
PAUSE_SECONDS = 10

Wanted = Mapping[str, Callable[[], Json]]
"""By name."""


def lacks_nodes(wait: PendingReason | None) -> bool:
    curable = Reason.NEVER_FITS, Reason.INSUFFICIENT_RESOURCES, Reason.RESERVED_FOR_OTHER
    return wait is not None and wait.reason in curable


def for_nodes(wait: PendingReason) -> PendingReason:
    message = f"an autoscaler is asked for nodes: {wait.message}"
    return replace(wait, reason=Reason.WAITING_FOR_NODES, message=message)


@dataclass(frozen=True, slots=True)
class Stencil:
    """What a workload's placeholders have in common."""

    owner: Json
    topology: Topology | None

    def copy_of(self, pod: Json, name: str, number: int) -> Json:
        meta, spec = pod["metadata"], copy.deepcopy(pod["spec"])
        mark = {PLACEHOLDER_LABEL: self.owner["uid"]}
        labels = {
            key: value
            for key, value in (meta.get("labels") or {}).items()
            if key == JOB_NAME_LABEL or not key.startswith(f"{GROUP}/")
        }
        # Admission fills in the last three, and refuses or repeats them if they are given.
        for key in ("nodeName", "schedulingGates", "priority", "preemptionPolicy", "overhead"):
            spec.pop(key, None)
        spec["schedulerName"] = SCHEDULER
        if share := (meta.get("annotations") or {}).get(REQUEST_ANNOTATION):
            _ask_for_gpu(spec, number % int(1 / float(share)) == 0)
        if self.topology and self.topology.required:
            _keep_together(spec, self.topology, mark)
        metadata = {
            "name": name,
            "namespace": meta["namespace"],
            "labels": labels | mark,
            "ownerReferences": [{**self.owner, "controller": True}],
        }
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


class Placeholders:
    def __init__(self, kube: Client, mirror: Mirror, ledger: Ledger) -> None:
        self._kube = kube
        self._mirror = mirror
        self._ledger = ledger
        self._paused_until: dict[str, float] = {}

    async def keep(self, namespace: str, owner: str, wanted: Wanted) -> str | None:
        """Makes exactly those exist, or says why not, which is "" while others have way."""
        present = {
            each.name: each for each in self._mirror.placeholders.of((namespace, owner)).values()
        }
        await in_batches(self._delete(namespace, p) for n, p in present.items() if n not in wanted)
        if wanted and self._paused_until.get(namespace, 0) > time.time():
            return ""
        try:
            await in_batches(
                self._create(build()) for n, build in wanted.items() if n not in present
            )
            unmarked = (p for name, p in present.items() if name in wanted and not p.marked)
            await in_batches(self._mark(namespace, each.name, each.uid) for each in unmarked)
        except ApiError as error:
            if error.transient or error.reason in ("AlreadyExists", "NotFound"):
                raise
            return str(error)
        return None

    async def make_way(self, namespace: str) -> None:
        """For real pods. Their owners bring them back after the pause."""
        if not self._ledger.cluster.quotas[namespace].quotas:
            return
        index = self._mirror.placeholders
        if found := [p for key in index if key[0] == namespace for p in index.of(key).values()]:
            now = time.time()
            pending = {name: until for name, until in self._paused_until.items() if until > now}
            self._paused_until = pending | {namespace: now + PAUSE_SECONDS}
            await in_batches(self._delete(namespace, each) for each in found)

    async def _create(self, pod: Json) -> None:
        self._mirror.pods.offer(await self._kube.create(PODS, pod))

    async def _mark(self, namespace: str, name: str, uid: str) -> None:
        message = "this stands for a pod that waits for a node, and is never started"
        condition = {"type": "PodScheduled", "status": "False", "reason": UNSCHEDULABLE}
        status = {"conditions": [{**condition, "message": message}]}
        await self._kube.patch(
            PODS, namespace, name, {"metadata": {"uid": uid}, "status": status}, "status"
        )

    async def _delete(self, namespace: str, placeholder: Placeholder) -> None:
        await self._kube.delete(PODS, namespace, placeholder.name, placeholder.uid)


def _ask_for_gpu(spec: Json, first_on_its_gpu: bool) -> None:
    """An autoscaler knows nothing of shares."""
    if first_on_its_gpu:
        resources = spec["containers"][0]["resources"] = (
            spec["containers"][0].get("resources") or {}
        )
        resources["limits"] = {**(resources.get("limits") or {}), WHOLE_GPU: "1"}


def _keep_together(spec: Json, topology: Topology, mark: Json) -> None:
    if topology.anchors:
        spec["nodeSelector"] = {
            **(spec.get("nodeSelector") or {}),
            topology.key: min(topology.anchors),
        }
        return
    affinity = spec["affinity"] = spec.get("affinity") or {}
    attraction = affinity["podAffinity"] = affinity.get("podAffinity") or {}
    append(
        attraction, REQUIRED, {"topologyKey": topology.key, "labelSelector": {"matchLabels": mark}}
    )
