"""The ordinary pods that kube-scheduler cannot place, for which elastic work may shrink."""

from datetime import datetime

from malleo.api.model import printable
from malleo.api.objects import MAKING_ROOM, NODE_ANNOTATION, Json, malleo_owner
from malleo.inspection.workloads import Summary, condition


def is_unschedulable(pod: Json) -> bool:
    """Malleo's own pods are left out, since their workloads speak for them."""
    meta, spec = pod["metadata"], pod["spec"]
    is_malleos = NODE_ANNOTATION in meta.get("annotations", ()) or malleo_owner(pod)
    waits = not spec.get("nodeName") and "deletionTimestamp" not in meta
    by_default = spec.get("schedulerName") == "default-scheduler"
    refused = condition(pod, "PodScheduled").get("reason") == "Unschedulable"
    return waits and by_default and refused and not is_malleos


def summarize_pod(pod: Json) -> Summary:
    meta, node = pod["metadata"], pod["spec"].get("nodeName")
    shown, own = condition(pod, "PodScheduled"), condition(pod, MAKING_ROOM)
    if node:
        shown = {"reason": "Admitted", "message": f"it has the node {node}"}
    elif own.get("reason") not in (None, "Done"):
        shown = own
    reason = shown.get("reason", "Unscheduled")
    message = shown.get("message", "its scheduler has said nothing yet")
    return Summary(
        kind="Pod",
        namespace=meta["namespace"],
        name=meta["name"],
        phase=pod["status"].get("phase", "Pending"),
        size=int(bool(node)),
        target=1,
        minimum=1,
        maximum=1,
        priority=pod["spec"].get("priority", 0),
        queue="",
        created=datetime.fromisoformat(meta["creationTimestamp"]),
        reason=printable(reason),
        message=printable(message.removeprefix(f"{reason}: ")),
        reserved=False,
        rank=None,
    )
