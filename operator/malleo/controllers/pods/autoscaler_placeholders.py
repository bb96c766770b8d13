"""Shows node autoscalers the pods that wait, where the autoscalers could not see them otherwise.

A placeholder is a copy of such a pod whose status says Unschedulable. It is never bound, and the
ledger does not count it. A ResourceQuota does count it, so in a namespace with a quota the
placeholders are deleted before real pods are created.
"""

import copy
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from malleo.api.gpu import REQUEST_ANNOTATION
from malleo.api.objects import GROUP, JOB_NAME_LABEL, PLACEHOLDER_LABEL, SCHEDULER, Json
from malleo.controllers.cache.cluster_cache import ClusterCache
from malleo.controllers.cache.pods import Placeholder
from malleo.controllers.translate.pod_status import UNSCHEDULABLE
from malleo.controllers.translate.pod_view import gates_of
from malleo.controllers.translate.pods import REQUIRED
from malleo.kube.batches import in_batches
from malleo.kube.client import ApiError, Client
from malleo.kube.resources import PODS
from malleo.runtimes.job import append
from malleo.scheduling.model.devices import WHOLE_GPU
from malleo.scheduling.model.podsets import PodId
from malleo.scheduling.model.reasons import PendingReason, Reason
from malleo.scheduling.model.workload import Workload, nodes_of
from malleo.scheduling.placement.placer import Placer
from malleo.scheduling.state.cluster import Cluster

MOST = 1000
"""The most placeholders that one workload has at a time. More follow as nodes arrive."""
PAUSE_SECONDS = 10
_CURABLE = Reason.NEVER_FITS, Reason.INSUFFICIENT_RESOURCES, Reason.RESERVED_FOR_OTHER

Wanted = Mapping[str, Callable[[], Json]]
"""Builders of placeholders, by the placeholder's name."""


def is_hidden(pod: Json) -> bool:
    """Whether an autoscaler would not see that a pending pod waits, or that it needs a GPU."""
    return REQUEST_ANNOTATION in pod["metadata"].get("annotations", ()) or bool(gates_of(pod))


def for_nodes(pending: PendingReason) -> PendingReason:
    message = f"an autoscaler is asked for nodes: {pending.message}"
    return replace(pending, reason=Reason.WAITING_FOR_NODES, message=message)


def pods_needing_nodes(provision: str, placer: Placer, workload: Workload) -> list[PodId]:
    """Every pod without an allocation counts, since an autoscaler first fills the free capacity."""
    if provision == "None" or workload.evicted_for or workload.finished:
        return []
    spec, wished = workload.spec, workload.missing(workload.required_size)
    needed = sum(len(pods) for _, pods in wished)
    if needed and not _lacks_nodes(workload.pending):
        return []
    if provision == "Max":
        reasons = workload.pending_optional
        wished = [
            *(workload.missing(spec.maximum) if spec.elastic or not workload.size else wished),
            *(e for e in workload.missing_optional() if _lacks_nodes(reasons.get(e[0].name))),
        ]
    pods = [pod for _, own in wished for pod in own]
    allowed = placer.within_quota(workload, pods[: max(MOST, needed)])
    return allowed if len(allowed) >= needed else []


def placeholder_for(
    pod: Json, name: str, number: int, owner: Json, cluster: Cluster, workload: Workload
) -> Json:
    """`number` counts the workload's placeholders, and `owner` is an owner reference."""
    meta, spec = pod["metadata"], copy.deepcopy(pod["spec"])
    mark = {PLACEHOLDER_LABEL: owner["uid"]}
    labels = {
        key: value
        for key, value in (meta.get("labels") or {}).items()
        if key == JOB_NAME_LABEL or not key.startswith(f"{GROUP}/")
    }
    # Admission fills in the last three fields, and refuses or repeats them if they are given.
    for key in ("nodeName", "schedulingGates", "priority", "preemptionPolicy", "overhead"):
        spec.pop(key, None)
    spec["schedulerName"] = SCHEDULER
    share = (meta.get("annotations") or {}).get(REQUEST_ANNOTATION)
    if share and number % int(1 / float(share)) == 0:
        # An autoscaler knows nothing of shares, so the first pod on each GPU asks for all of it.
        main = spec["containers"][0]
        resources = main["resources"] = main.get("resources") or {}
        resources["limits"] = {**(resources.get("limits") or {}), WHOLE_GPU: "1"}
    if (topology := workload.spec.topology) and topology.required:
        nodes = (cluster.nodes[n] for n in nodes_of(workload.allocations) if n in cluster.nodes)
        values = [node.labels[topology.key] for node in nodes if topology.key in node.labels]
        _keep_together(spec, topology.key, min(values, default=None), mark)
    metadata = {
        "name": name,
        "namespace": meta["namespace"],
        "labels": labels | mark,
        "ownerReferences": [{**owner, "controller": True}],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


class Placeholders:
    def __init__(self, kube: Client, cache: ClusterCache) -> None:
        self._kube = kube
        self._cache = cache
        self._paused_until: dict[str, float] = {}

    async def keep(self, namespace: str, owner: str, wanted: Wanted) -> str | None:
        """Makes exactly the wanted placeholders exist, or returns the server's objection.

        The objection is empty while the namespace's placeholders are paused for real pods.
        """
        present = {p.name: p for p in self._cache.pods.placeholders.of((namespace, owner)).values()}
        await in_batches(self._delete(p) for name, p in present.items() if name not in wanted)
        if wanted and self._paused_until.get(namespace, 0) > time.time():
            return ""
        try:
            await in_batches(
                self._create(build()) for n, build in wanted.items() if n not in present
            )
            await in_batches(
                self._mark(p) for n, p in present.items() if n in wanted and not p.marked
            )
        except ApiError as error:
            if error.transient or error.reason in ("AlreadyExists", "NotFound"):
                raise
            return str(error)
        return None

    async def free_quota(self, namespace: str) -> None:
        """Deletes the namespace's placeholders. Their owners bring them back after a pause."""
        found = list(self._cache.pods.placeholders.of((namespace, None)).values())
        if found and self._cache.quotas.of(namespace):
            now = time.time()
            paused = {name: until for name, until in self._paused_until.items() if until > now}
            self._paused_until = paused | {namespace: now + PAUSE_SECONDS}
            await in_batches(map(self._delete, found))

    async def _create(self, pod: Json) -> None:
        self._cache.watches[PODS].offer(await self._kube.create(PODS, pod))

    async def _mark(self, pod: Placeholder) -> None:
        message = "this stands for a pod that waits for a node, and is never started"
        condition = {"type": "PodScheduled", "status": "False", "reason": UNSCHEDULABLE}
        status = {"conditions": [{**condition, "message": message}]}
        patch = {"metadata": {"uid": pod.uid}, "status": status}
        await self._kube.patch(PODS, pod.namespace, pod.name, patch, "status")

    async def _delete(self, pod: Placeholder) -> None:
        await self._kube.delete(PODS, pod.namespace, pod.name, pod.uid)


def _lacks_nodes(pending: PendingReason | None) -> bool:
    return pending is not None and pending.reason in _CURABLE


def _keep_together(spec: Json, key: str, value: str | None, mark: Json) -> None:
    """`value` is where the workload has pods already, if it has any."""
    if value is not None:
        spec["nodeSelector"] = {**(spec.get("nodeSelector") or {}), key: value}
        return
    affinity = spec["affinity"] = spec.get("affinity") or {}
    attraction = affinity["podAffinity"] = affinity.get("podAffinity") or {}
    append(attraction, REQUIRED, {"topologyKey": key, "labelSelector": {"matchLabels": mark}})
