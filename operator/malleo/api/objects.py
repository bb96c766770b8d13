"""Kubernetes objects as they come off the wire, and the names that Malleo puts on them."""

from typing import Any

Json = dict[str, Any]

GROUP = "malleo.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

JOB_NAME_LABEL = f"{GROUP}/job-name"
JOB_UID_LABEL = f"{GROUP}/job-uid"
ROLE_LABEL = f"{GROUP}/role"
INDEX_LABEL = f"{GROUP}/index"
GROUP_LABEL = f"{GROUP}/pod-group"
QUEUE_LABEL = f"{GROUP}/queue"
PLACEHOLDER_LABEL = f"{GROUP}/placeholder"
DATA_LABEL_PREFIX = f"data.{GROUP}/"
USER_LABEL = f"{GROUP}/user"

SCHEDULER = "malleo"
GATE = f"{GROUP}/gang"

CONTENDS_ANNOTATION = f"{GROUP}/contends-for"
COST_ANNOTATION = f"{GROUP}/cost"
DATA_ANNOTATION = f"{GROUP}/data"
MAIN_CONTAINER_ANNOTATION = f"{GROUP}/main-container"
NODE_ANNOTATION = f"{GROUP}/node"
RUN_ANNOTATION = f"{GROUP}/run"


def controller(obj: Json) -> Json | None:
    """The reference to the object's controlling owner. It counts, where a label does not."""
    owners = obj["metadata"].get("ownerReferences", ())
    return next((owner for owner in owners if owner.get("controller")), None)


def owner_of(obj: Json, kind: str) -> Json | None:
    """Its controlling owner, if that is of one of Malleo's kinds."""
    owner = controller(obj)
    return owner if owner and (owner["apiVersion"], owner["kind"]) == (API_VERSION, kind) else None


def share_pod_of(pod: Json) -> Json | None:
    """Anyone can copy an owner reference, but only one pod can have the SharePod's name."""
    owner = owner_of(pod, "SharePod")
    return owner if owner and owner["name"] == pod["metadata"]["name"] else None


def user_of(obj: Json) -> str | None:
    user: str | None = (obj["metadata"].get("labels") or {}).get(USER_LABEL)
    return user
