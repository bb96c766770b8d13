"""The pods of ElasticJobs, each reduced to what it means for its job."""

import math
import re
import time
from dataclasses import dataclass, replace
from enum import Enum, auto

from malleo.api import objects
from malleo.api.objects import Json
from malleo.controllers.translate import pod_status as podstatus
from malleo.controllers.translate.pods import timestamp
from malleo.runtimes.job import DO_NOT_DISRUPT, split_pod_name, stem_of


class State(Enum):
    STARTING = auto()
    STUCK = auto()
    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    LEAVING = auto()
    """Evicted or deleted, and still running in its grace period."""
    LOST = auto()
    """Deleted, disrupted or turned away by its node, which is not the program's failure."""


@dataclass(frozen=True, slots=True)
class JobPod:
    uid: str
    name: str
    job_name: str
    job_uid: str
    run: int
    member: int
    created: float
    node: str | None
    address: str | None
    state: State
    detail: str
    """What follows the pod's name in a sentence about its state."""
    grace: int | None
    """Seconds, once it is terminating."""
    busy: bool
    """Whether a container runs that will not stop by itself when the main one has."""
    refused: bool = False
    """Whether it is pinned, and kube-scheduler will not bind it."""
    keeps_node: bool = False
    """Whether it has Karpenter's annotation against eviction."""
    patience: float | None = None
    """While it is stuck, for how long its latest error is worth waiting out."""
    stuck_at: float = math.inf
    """When its gang stops waiting for it."""
    blank: bool = False
    """Whether its status says nothing of its containers, although they may be running."""

    def following(self, old: "JobPod | None") -> "JobPod":
        """With what only the earlier versions of the pod have shown."""
        if old and old.state in (State.SUCCEEDED, State.FAILED):  # deleting it changes no outcome
            return replace(self, state=old.state, detail=old.detail)
        # On 1.29, kube-scheduler erases the status of a pod that it preempts, until the kubelet
        # writes it again.
        ran = old is not None and old.state in (State.RUNNING, State.LEAVING)
        if old and ran and self.blank and self.state is State.LOST:
            return replace(self, state=State.LEAVING, address=old.address)
        if self.state is not State.STUCK:
            return self
        if old and old.state is State.STUCK and self.patience in (None, old.patience):
            return replace(self, patience=old.patience, stuck_at=old.stuck_at)
        patience = self.patience or podstatus.UNCLEAR_SECONDS
        return replace(self, patience=patience, stuck_at=time.time() + patience)

    @property
    def terminating(self) -> bool:
        return self.grace is not None

    @property
    def story(self) -> str:
        return f"{self.name} {self.detail}"


def parse(pod: Json) -> JobPod | None:
    """None unless an ElasticJob owns it."""
    meta, status = pod["metadata"], pod.get("status", {})
    if (owner := objects.owner_of(pod, "ElasticJob")) is None:
        return None
    # Anyone can copy an owner reference, but only one pod can have the member's name.
    stem, member = split_pod_name(meta["name"]) or (None, 0)
    run = meta.get("annotations", {}).get(objects.RUN_ANNOTATION, "")
    if stem != stem_of(owner["name"]) or not re.fullmatch("[0-9]{1,20}", run):
        return None
    state, detail = _judge(pod)
    return JobPod(
        uid=meta["uid"],
        name=meta["name"],
        job_name=owner["name"],
        job_uid=owner["uid"],
        run=int(run),
        member=member,
        created=timestamp(meta["creationTimestamp"]),
        node=pod["spec"].get("nodeName"),
        address=status.get("podIP"),
        state=state,
        detail=detail,
        blank=status.get("phase") == "Pending"
        and not status.get("containerStatuses")
        and meta.get("deletionGracePeriodSeconds") != 0,
        keeps_node=DO_NOT_DISRUPT in meta["annotations"],
        patience=podstatus.patience(pod) if state is State.STUCK else None,
        refused=podstatus.is_unschedulable(pod),
        grace=meta.get("deletionGracePeriodSeconds", 0) if "deletionTimestamp" in meta else None,
        busy=pod["spec"].get("activeDeadlineSeconds") != 1
        and any("running" in c.get("state", {}) for c in status.get("containerStatuses", ())),
    )


def _judge(pod: Json) -> tuple[State, str]:
    """By the main container, so that an injected sidecar cannot keep a job alive."""
    meta, status = pod["metadata"], pod.get("status", {})
    name = meta["annotations"].get(objects.MAIN_CONTAINER_ANNOTATION)
    phase, containers = status.get("phase"), status.get("containerStatuses", ())
    main: Json = next((c.get("state", {}) for c in containers if c["name"] == name), {})
    if fate := podstatus.disruption(pod) or ("deletionTimestamp" in meta and "was deleted"):
        alive = (
            phase == "Running" and "running" in main and meta.get("deletionGracePeriodSeconds") != 0
        )
        return State.LEAVING if alive else State.LOST, fate
    if stopped := podstatus.stopped(pod):
        return State.FAILED, stopped
    if ended := main.get("terminated"):
        return State.FAILED if ended["exitCode"] else State.SUCCEEDED, podstatus.ending(ended)
    if phase == "Succeeded":
        return State.SUCCEEDED, "succeeded"
    if phase == "Failed":
        return State.FAILED, podstatus.failure(pod) or "failed"
    if "running" in main or (phase == "Running" and not containers):
        return State.RUNNING, "is running"
    if stuck := podstatus.stuck(pod):
        return State.STUCK, stuck
    if (scheduled := podstatus.condition(pod, "PodScheduled")).get("status") == "False":
        return State.STARTING, f"waits for its scheduler: {scheduled.get('message', '')}"
    return State.STARTING, "has not started"
