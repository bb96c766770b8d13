"""What Malleo does to pods that others have made."""

import copy
from contextlib import suppress

from malleo.api.model import printable
from malleo.api.objects import NODE_ANNOTATION, SCHEDULER, Json
from malleo.controllers.members import Member, gates_of
from malleo.controllers.pods.binding import pin
from malleo.controllers.translate.pod_status import UNSCHEDULABLE
from malleo.kube.client import ApiError, Client
from malleo.kube.resources import PODS
from malleo.scheduling.model.workload import PendingReason, Reason


async def place(
    kube: Client, namespace: str, member: Member, node: str, annotations: dict[str, str]
) -> None:
    assert member.manifest is not None
    spec, gated = member.manifest["spec"], gates_of(member.manifest)
    identity = {"name": member.name, "uid": member.uid}
    if spec.get("schedulerName") == SCHEDULER:
        if gated:
            ungate = {"metadata": identity, "spec": {"schedulingGates": None}}
            await kube.patch(PODS, namespace, member.name, ungate)
        # The server copies a binding's annotations to the pod, in the same write.
        metadata = {**identity, "annotations": annotations}
        binding = {"metadata": metadata, "target": {"kind": "Node", "name": node}}
        await kube.act(PODS, namespace, member.name, "binding", binding)
        return
    pinned: Json = {"affinity": copy.deepcopy(spec.get("affinity")), "schedulingGates": None}
    pin(pinned, node)
    metadata = {**identity, "annotations": {**annotations, NODE_ANNOTATION: node}}
    await kube.patch(PODS, namespace, member.name, {"metadata": metadata, "spec": pinned})


async def evict(kube: Client, namespace: str, member: Member) -> None:
    """Unlike a deletion, this honours disruption budgets, and a Job can be told not to count it."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": member.name},
        "deleteOptions": {"preconditions": {"uid": member.uid}},
    }
    try:
        await kube.act(PODS, namespace, member.name, "eviction", eviction)
    except ApiError as error:
        if not error.moot:
            raise


async def explain(kube: Client, namespace: str, member: Member, wait: PendingReason) -> None:
    """An autoscaler buys nodes for the reason Unschedulable."""
    assert member.manifest is not None
    reason = (
        UNSCHEDULABLE
        if wait.reason is Reason.WAITING_FOR_NODES and not member.is_hidden
        else wait.reason
    )
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "reason": "SchedulingGated" if gates_of(member.manifest) else reason,
        "message": printable(f"{wait.reason}: {wait.message}"),
    }
    patch = {"metadata": {"uid": member.uid}, "status": {"conditions": [condition]}}
    with suppress(ApiError):  # the group's own condition says the same
        await kube.patch(PODS, namespace, member.name, patch, "status", strategic=True)
