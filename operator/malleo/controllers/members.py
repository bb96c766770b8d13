"""Pods that others have made and Malleo places, each reduced to what it means for its gang."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from malleo.api import objects
from malleo.api.gpu import DEVICE_ANNOTATION, PREFIX, REQUEST_ANNOTATION
from malleo.api.objects import Json
from malleo.controllers.translate import pod_status as podstatus
from malleo.controllers.translate.pods import timestamp


class GangKey(NamedTuple):
    namespace: str
    group: str
    lone_pod: str = ""
    """For a pod with no group, which is a gang of one, its UID or its SharePod's."""

    @property
    def uid(self) -> str:
        """Its name in the ledger."""
        return f"gang:{self.namespace}:{self.group}" + f":{self.lone_pod}" * bool(self.lone_pod)


class Spot(NamedTuple):
    node: str
    device: str | None = None
    memory: int = 0
    """The bytes of that GPU that the pod may use."""


class Stage(Enum):
    OUTSIDE = auto()
    """Not placed, and not Malleo's to place: it has another gate, or has not asked."""
    WAITING = auto()
    PLACED = auto()
    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    TERMINATING = auto()


@dataclass(frozen=True, slots=True)
class Member:
    uid: str
    name: str
    created: float
    stage: Stage
    node: str | None
    """The one that it is bound or pinned to."""
    controller: str | None
    """The UID of what would make it again."""
    priority: int
    may_preempt: bool
    manifest: Json | None
    """Kept only while it waits."""
    device: str | None = None
    of_share_pod: bool = False
    refused: bool = False
    """Whether it is pinned, and kube-scheduler will not bind it."""

    @property
    def kin(self) -> str | None:
        """What it has in common with the rest of its batch. SharePods are like bare pods."""
        return None if self.of_share_pod else self.controller

    @property
    def is_hidden(self) -> bool:
        """Whether an autoscaler would not see that it waits, or that it needs a GPU."""
        assert self.manifest is not None
        shares = REQUEST_ANNOTATION in self.manifest["metadata"]["annotations"]
        return shares or bool(gates_of(self.manifest))

    @property
    def exists(self) -> bool:
        """False while it stands for a SharePod that has no pod."""
        return self.uid != self.controller


def key_of(pod: Json) -> GangKey | None:
    meta = pod["metadata"]
    if group := meta.get("labels", {}).get(objects.GROUP_LABEL):
        return GangKey(meta["namespace"], group)
    if owner := objects.share_pod_of(pod):
        return GangKey(meta["namespace"], meta["name"], owner["uid"])
    if _asks(pod) or objects.NODE_ANNOTATION in meta.get("annotations", ()):
        return GangKey(meta["namespace"], meta["name"], meta["uid"])
    return None


def parse(pod: Json) -> Member:
    meta, spec = pod["metadata"], pod["spec"]
    gates = gates_of(pod)
    node = spec.get("nodeName")
    if not node and not gates and not _asks(pod):
        node = meta.get("annotations", {}).get(objects.NODE_ANNOTATION)
    phase = pod.get("status", {}).get("phase")
    if "deletionTimestamp" in meta:
        stage = Stage.TERMINATING
    elif phase in ("Succeeded", "Failed") or (phase == "Running" and node):
        stage = Stage[phase.upper()]
    elif node:
        stage = Stage.PLACED
    else:
        stage = Stage.WAITING if _asks(pod) and gates <= {objects.GATE} else Stage.OUTSIDE
    return Member(
        uid=meta["uid"],
        name=meta["name"],
        created=timestamp(meta["creationTimestamp"]),
        stage=stage,
        node=node,
        controller=(objects.controller(pod) or {}).get("uid"),
        priority=spec.get("priority", 0),
        may_preempt=spec.get("preemptionPolicy") != "Never",
        manifest=_without_noise(pod) if stage is Stage.WAITING else None,
        device=meta.get("annotations", {}).get(DEVICE_ANNOTATION),
        of_share_pod=objects.share_pod_of(pod) is not None,
        refused=stage is Stage.PLACED and podstatus.is_unschedulable(pod),
    )


def unmade(
    pod: Json, name: str, owner: str, created: float, priority_class: Json
) -> tuple[GangKey, Member]:
    """The member that stands for a SharePod, from a dry run of its pod."""
    namespace = pod["metadata"]["namespace"]
    group = (pod["metadata"].get("labels") or {}).get(objects.GROUP_LABEL)
    return GangKey(namespace, group) if group else GangKey(namespace, name, owner), Member(
        uid=owner,
        name=name,
        created=created,
        stage=Stage.WAITING,
        node=None,
        controller=owner,
        priority=priority_class.get("value", 0),
        may_preempt=priority_class.get("preemptionPolicy") != "Never",
        manifest=_without_noise(pod),
        of_share_pod=True,
    )


def is_placed_by_malleo(pod: Json) -> bool:
    pinned = objects.NODE_ANNOTATION in pod["metadata"].get("annotations", ())
    return pinned or _asks(pod) or objects.share_pod_of(pod) is not None


def gates_of(pod: Json) -> set[str]:
    return {gate["name"] for gate in pod["spec"].get("schedulingGates", ())}


def _asks(pod: Json) -> bool:
    return pod["spec"].get("schedulerName") == objects.SCHEDULER or objects.GATE in gates_of(pod)


def _without_noise(pod: Json) -> Json:
    """So that writing a member's condition does not count as a change of the member."""
    meta = {key: pod["metadata"].get(key, {}) for key in ("namespace", "labels", "uid")}
    meta["ownerReferences"] = pod["metadata"].get("ownerReferences", ())
    annotations = pod["metadata"].get("annotations", {})
    meta["annotations"] = {key: text for key, text in annotations.items() if key.startswith(PREFIX)}
    return {"metadata": meta, "spec": pod["spec"]}
