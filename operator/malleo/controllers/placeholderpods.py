"""Placeholder pods, as a watch shows them."""

from dataclasses import dataclass

from malleo.api.objects import API_VERSION, PLACEHOLDER_LABEL, Json, controller
from malleo.controllers.translate import pod_status as podstatus


@dataclass(frozen=True, slots=True)
class Placeholder:
    uid: str
    name: str
    owner: str
    marked: bool


def parse(pod: Json) -> Placeholder | None:
    """One that somebody has bound takes room, and is a pod like any other."""
    meta = pod["metadata"]
    if PLACEHOLDER_LABEL not in meta.get("labels", ()) or pod["spec"].get("nodeName"):
        return None
    if (owner := controller(pod)) is None or owner["apiVersion"] != API_VERSION:
        return None
    return Placeholder(meta["uid"], meta["name"], owner["uid"], podstatus.is_unschedulable(pod))
