"""Puts a pod on the node that the planner chose."""

from enum import StrEnum

from malleo.api.objects import GATE, NODE_ANNOTATION, SCHEDULER, Json
from malleo.controllers.translate.pods import REQUIRED


class Binding(StrEnum):
    DIRECT = "direct"
    """The pod is created with its nodeName: one write."""
    DELEGATED = "delegated"
    """The pod is pinned by node affinity, and kube-scheduler binds it."""


def needs_scheduler(pod: Json) -> bool:
    """Whether its spec asks for something that only a scheduler proper does."""
    spec = pod["spec"]
    return bool(
        spec.get("resourceClaims")
        or any(gate["name"] != GATE for gate in spec.get("schedulingGates") or ())
        or spec.get("schedulerName") not in (None, "", "default-scheduler", SCHEDULER)
        or any("ephemeral" in volume for volume in spec.get("volumes") or ())
    )


def bind(pod: Json, node: str, binding: Binding) -> None:
    spec = pod["spec"]
    # A template may have been written for a PodGroup.
    spec["schedulingGates"] = [g for g in spec.get("schedulingGates") or () if g["name"] != GATE]
    if binding is Binding.DIRECT:
        spec["nodeName"] = node
        return
    pod["metadata"]["annotations"][NODE_ANNOTATION] = node
    spec.pop("nodeName", None)
    if spec.get("schedulerName") == SCHEDULER:
        del spec["schedulerName"]
    pin(spec, node)


def pin(spec: Json, node: str) -> None:
    holder = spec
    for key in ("affinity", "nodeAffinity", REQUIRED):
        holder[key] = holder.get(key) or {}
        holder = holder[key]
    # Terms are alternatives, so each one needs the pin.
    here = {"key": "metadata.name", "operator": "In", "values": [node]}
    for term in holder.setdefault("nodeSelectorTerms", [{}]):
        term["matchFields"] = [*(term.get("matchFields") or ()), here]
