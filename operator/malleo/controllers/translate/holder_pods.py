"""Reads the pods that hold shared GPUs against a device plugin."""

from dataclasses import dataclass

from malleo.api.objects import Json, owner_of, timestamp
from malleo.controllers.translate import pod_status
from malleo.runtimes.gpu import HOLDS_ANNOTATION


@dataclass(frozen=True, slots=True)
class Holder:
    uid: str
    name: str
    node: str
    slot: str
    """The unnamed GPU that the holder was created for."""
    device: str | None
    created: float
    failure: str | None
    grace: int | None
    """None unless the holder is terminating."""


def parse(pod: Json, namespace: str) -> Holder | None:
    """Anyone can name an owner, so a holder must be in the operator's own namespace too."""
    meta = pod["metadata"]
    slot = meta.get("annotations", {}).get(HOLDS_ANNOTATION)
    if meta["namespace"] != namespace or not slot or not owner_of(pod, "GPUNode"):
        return None
    status = pod.get("status", {})
    report: Json = next(iter(status.get("initContainerStatuses", ())), {})
    ended = report.get("state", {}).get("terminated")
    device = ended.get("message", "").strip() if ended and not ended["exitCode"] else None
    failure = pod_status.disruption(pod) or ("was deleted" if "deletionTimestamp" in meta else None)
    if pod_status.has_ended(pod):
        failure = failure or "has ended"
    elif not device:
        lasts = pod_status.patience(pod) == pod_status.LASTING_SECONDS
        failure = failure or (pod_status.stuck(pod) if lasts else None) or pod_status.failure(pod)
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
