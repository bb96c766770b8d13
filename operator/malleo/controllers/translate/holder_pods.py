"""The pods of SharePods and the holders of GPUs, each reduced to what it means for its owner."""

from dataclasses import dataclass

from malleo.api.gpu import DEVICE_ANNOTATION
from malleo.api.objects import NODE_ANNOTATION, Json, owner_of, share_pod_of
from malleo.api.sharepod import SharePhase
from malleo.controllers.translate import pod_status as podstatus
from malleo.controllers.translate.pods import timestamp
from malleo.runtimes.gpu import HOLDS_ANNOTATION


@dataclass(frozen=True, slots=True)
class SharedPod:
    uid: str
    owner: str
    phase: SharePhase
    node: str | None
    device: str | None
    terminating: bool
    disruption: str | None
    """What took it away, if that was neither its program nor its user."""
    detail: str | None
    """Why it is stuck, or how it failed."""


@dataclass(frozen=True, slots=True)
class Holder:
    uid: str
    name: str
    node: str
    slot: str
    """The unnamed GPU that it was made for."""
    device: str | None
    created: float
    failure: str | None
    grace: int | None
    """None unless it is terminating."""


def shared_pod(pod: Json) -> SharedPod | None:
    if (owner := share_pod_of(pod)) is None:
        return None
    meta, phase = pod["metadata"], pod.get("status", {}).get("phase", "Pending")
    annotations = meta.get("annotations", {})
    return SharedPod(
        uid=meta["uid"],
        owner=owner["uid"],
        phase=SharePhase("Running" if phase == "Unknown" else phase),
        node=pod["spec"].get("nodeName") or annotations.get(NODE_ANNOTATION),
        device=annotations.get(DEVICE_ANNOTATION),
        terminating="deletionTimestamp" in meta,
        disruption=podstatus.disruption(pod),
        detail=podstatus.failure(pod) if phase == "Failed" else podstatus.stuck(pod),
    )


def holder(pod: Json, namespace: str) -> Holder | None:
    """Anyone can name an owner, so it must be in the operator's own namespace too."""
    meta = pod["metadata"]
    slot = meta.get("annotations", {}).get(HOLDS_ANNOTATION)
    if meta["namespace"] != namespace or not slot or not owner_of(pod, "GPUNode"):
        return None
    status = pod.get("status", {})
    report: Json = next(iter(status.get("initContainerStatuses", ())), {})
    ended = report.get("state", {}).get("terminated")
    device = ended.get("message", "").strip() if ended and not ended["exitCode"] else None
    failure = podstatus.disruption(pod) or ("was deleted" if "deletionTimestamp" in meta else None)
    if status.get("phase") in ("Succeeded", "Failed"):
        failure = failure or "has ended"
    elif not device:
        lasts = podstatus.patience(pod) == podstatus.LASTING_SECONDS
        failure = failure or (podstatus.stuck(pod) if lasts else None) or podstatus.failure(pod)
    return Holder(
        uid=meta["uid"],
        name=meta["name"],
        node=pod["spec"]["nodeName"],
        slot=slot,
        device=device or None,
        created=timestamp(meta["creationTimestamp"]),
        failure=failure,
        grace=meta.get("deletionGracePeriodSeconds"),
    )
