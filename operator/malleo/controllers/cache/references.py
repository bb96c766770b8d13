"""The objects that a workload names: its PriorityClass, its Queue and its claims."""

from dataclasses import dataclass, replace

from malleo.api.gpu import BadShare, Gpu
from malleo.api.objects import Json
from malleo.controllers.cache import volumes
from malleo.controllers.cache.cluster_cache import Mirror
from malleo.controllers.pods.binding import needs_scheduler
from malleo.controllers.translate import pods as translate
from malleo.scheduling.fairshare.tree import NO_QUEUE
from malleo.scheduling.model.devices import WHOLE_GPU
from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.model.selectors import NodeSelector
from malleo.scheduling.model.workload import PendingReason, Reason
from malleo.scheduling.state.ledger import Ledger

MOST_RULES = 1000
"""Each is checked for each node, so one pod with tens of thousands would stall every plan."""


@dataclass(frozen=True, slots=True)
class PodNeeds:
    shape: PodTemplateInfo
    delegated: bool
    """Whether only kube-scheduler can bind it."""
    obstacle: PendingReason | None


def priority_class(mirror: Mirror, name: str | None) -> tuple[Json, PendingReason | None]:
    classes = mirror.priority_classes
    if name is None:
        return next((c for c in classes.all(None) if c.get("globalDefault")), {}), None
    if (found := classes.get(None, name)) is None:
        return {}, PendingReason(Reason.NOT_FOUND, f'there is no PriorityClass "{name}"')
    return found, None


def queue(ledger: Ledger, namespace: str, wanted: str | None) -> tuple[str, PendingReason | None]:
    if (name := ledger.bound_queues.get(namespace) or wanted) is None:
        return NO_QUEUE, None
    if (found := ledger.cluster.queues.defined.get(name)) is None:
        return name, PendingReason(Reason.NOT_FOUND, f'there is no Queue "{name}"')
    if not found.namespaces.matches(ledger.cluster.namespaces.get(namespace, {})):
        message = f'the namespaceSelector of the Queue "{name}" does not select {namespace}'
        return name, PendingReason(Reason.NOT_FOUND, message)
    return name, None


def needs(mirror: Mirror, pod: Json, owner: str | None = None) -> PodNeeds:
    """`owner` is the UID of the pod's controller."""
    namespace = pod["metadata"]["namespace"]
    shape = replace(translate.shape(pod), refused_on=mirror.refusals.of(namespace, owner))
    delegated, missing, reach = needs_scheduler(pod), None, list[NodeSelector]()
    for volume in pod["spec"].get("volumes") or ():
        if source := volume.get("ephemeral"):
            reach += volumes.reach(mirror, volumes.claim_from(mirror, namespace, source))
        if not (source := volume.get("persistentVolumeClaim")):
            continue
        name = source["claimName"]
        claim = mirror.claims.get(namespace, name)
        if claim is None or "deletionTimestamp" in claim["metadata"]:
            missing = PendingReason(Reason.NOT_FOUND, f'there is no PersistentVolumeClaim "{name}"')
            continue
        if volumes.awaits_volume(mirror, claim):
            missing = PendingReason(
                Reason.NOT_FOUND, f'the PersistentVolumeClaim "{name}" has no volume yet'
            )
        reach += volumes.reach(mirror, claim)
        exclusive = "ReadWriteOncePod" in claim["spec"]["accessModes"]
        delegated |= exclusive or not volumes.bound_volume(mirror, claim)
    shape = replace(shape, volume_affinity=tuple(dict.fromkeys(reach)))
    return PodNeeds(shape, delegated, _too_intricate(shape) or _bad_share(pod, shape) or missing)


def _too_intricate(shape: PodTemplateInfo) -> PendingReason | None:
    if (count := shape.rule_count) <= MOST_RULES:
        return None
    what = "selector requirements, affinity terms, tolerations, host ports and resources"
    return PendingReason(
        Reason.INVALID_TEMPLATE, f"a pod has {count} {what}; the limit is {MOST_RULES}"
    )


def _bad_share(pod: Json, shape: PodTemplateInfo) -> PendingReason | None:
    try:
        gpu = Gpu.from_annotations(pod["metadata"].get("annotations") or {})
    except BadShare as error:
        return PendingReason(Reason.INVALID_TEMPLATE, f"the annotation {error}")
    if gpu and WHOLE_GPU in shape.footprint.requests:
        return PendingReason(
            Reason.INVALID_TEMPLATE, f"a pod with a share cannot request {WHOLE_GPU} too"
        )
    return None
