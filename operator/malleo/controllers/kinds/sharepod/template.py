"""Builds the pod that a SharePod asks for."""

from malleo.api.objects import GROUP_LABEL, SCHEDULER, Json
from malleo.api.sharepod import ShareSpec
from malleo.kube.resources import SHARE_PODS
from malleo.runtimes import gpu
from malleo.runtimes.job import Pod
from malleo.runtimes.runtime import Installation


def priority_class_of(spec: ShareSpec) -> str | None:
    name = spec.priority_class_name or spec.template["spec"].get("priorityClassName")
    return str(name) if name else None


def build_pod(meta: Json, spec: ShareSpec, group: str | None, installation: Installation) -> Json:
    """`meta` is the SharePod's metadata."""
    pod, owner = Pod(spec.template), SHARE_PODS.reference(None, meta["name"], meta["uid"])
    pod.metadata |= {
        "name": meta["name"],
        "namespace": meta["namespace"],
        "ownerReferences": [{**owner, "controller": True, "blockOwnerDeletion": True}],
    }
    if group:
        pod.metadata["labels"] = {**(pod.metadata.get("labels") or {}), GROUP_LABEL: group}
    if priority_class := priority_class_of(spec):
        pod.spec["priorityClassName"] = priority_class
    if pod.spec.get("schedulerName") == SCHEDULER:
        del pod.spec["schedulerName"]
    pod.spec.setdefault("restartPolicy", "Never")
    pod.main.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    gpu.equip(pod, spec.gpu, installation)
    return pod.to_json()
