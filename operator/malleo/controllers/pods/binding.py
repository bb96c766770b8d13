"""Edits a pod's spec so that the pod goes to the node that the planner chose."""

from malleo.api.objects import GATE, NODE_ANNOTATION, SCHEDULER, Json
from malleo.controllers.options import Binding
from malleo.controllers.translate.pods import REQUIRED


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
    # Terms are alternatives, so each term needs the pin.
    here = {"key": "metadata.name", "operator": "In", "values": [node]}
    for term in holder.setdefault("nodeSelectorTerms", [{}]):
        term["matchFields"] = [*(term.get("matchFields") or ()), here]
