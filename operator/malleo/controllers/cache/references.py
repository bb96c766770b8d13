"""Looks up the objects that one workload names: its PriorityClass, its Queue and its claims."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from malleo.api.gpu import BadShare, Gpu
from malleo.api.objects import QUEUE_LABEL, Json
from malleo.controllers.cache.cluster_cache import DEFAULT, ClusterCache
from malleo.controllers.cache.indexes import Reader
from malleo.controllers.cache.volumes import Volumes
from malleo.controllers.translate import pods as translate
from malleo.controllers.translate.policies import PriorityClass
from malleo.scheduling.model.devices import WHOLE_GPU
from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.model.podsets import NO_QUEUE
from malleo.scheduling.model.reasons import PendingReason, Reason
from malleo.scheduling.model.selectors import NodeSelector

MOST_RULES = 1000
"""Each rule is checked for each node, so a pod with tens of thousands would stall every plan."""


@dataclass(frozen=True, slots=True)
class PodNeeds:
    manifest: Json
    template: PodTemplateInfo
    delegated: bool
    """Whether only kube-scheduler can bind the pod."""
    obstacle: PendingReason | None
    """What keeps the pod from being placed, however much capacity is free."""


class References(Reader):
    """Like any Reader, it reports when an object that it has looked up changes."""

    def __init__(self, cache: ClusterCache, changed: Callable[[bool], None]) -> None:
        super().__init__(cache.subscriptions, changed)
        self._cache = cache

    def priority_class(self, name: str | None) -> PriorityClass | None:
        """None if the class that is named does not exist."""
        found = self.one(self._cache.priority_classes, name or DEFAULT)
        return found if name else found or PriorityClass()

    def queue(self, namespace: str, wanted: str | None) -> tuple[str, PendingReason | None]:
        """The Queue that a workload counts in, and why the workload cannot use that Queue."""
        labels = self.one(self._cache.namespaces, namespace) or {}
        if (name := labels.get(QUEUE_LABEL) or wanted) is None:
            return NO_QUEUE, None
        if (selector := self.one(self._cache.queue_selectors, name)) is None:
            return name, not_found("Queue", name)
        if not selector.matches(labels):
            message = f'the namespaceSelector of the Queue "{name}" does not select {namespace}'
            return name, PendingReason(Reason.NOT_FOUND, message)
        return name, None

    def needs(self, pod: Json, owner: str | None = None) -> PodNeeds:
        """`owner` is the UID of the pod's controller."""
        namespace, volumes = pod["metadata"]["namespace"], Volumes(self._cache, self)
        delegated, missing, affinity = translate.needs_scheduler(pod), None, list[NodeSelector]()
        for volume in pod["spec"].get("volumes") or ():
            if source := volume.get("ephemeral"):
                affinity += volumes.node_affinity(volumes.ephemeral_claim(namespace, source))
            if not (source := volume.get("persistentVolumeClaim")):
                continue
            claim = self.one(self._cache.claims, (namespace, name := source["claimName"]))
            if claim is None or "deletionTimestamp" in claim["metadata"]:
                missing = not_found("PersistentVolumeClaim", name)
                continue
            if volumes.awaits_volume(claim):
                message = f'the PersistentVolumeClaim "{name}" has no volume yet'
                missing = PendingReason(Reason.NOT_FOUND, message)
            affinity += volumes.node_affinity(claim)
            exclusive = "ReadWriteOncePod" in claim["spec"]["accessModes"]
            delegated |= exclusive or not volumes.bound_volume(claim)
        refused_on = self.all(self._cache.pods.refusals.nodes, (namespace, owner or "")).values()
        template = replace(
            translate.template_info(pod),
            volume_affinity=tuple(dict.fromkeys(affinity)),
            refused_on=frozenset(refused_on),
        )
        if fault := _fault_in(pod, template):
            return PodNeeds(pod, template, delegated, PendingReason(Reason.INVALID_TEMPLATE, fault))
        return PodNeeds(pod, template, delegated, missing)


def not_found(kind: str, name: str | None) -> PendingReason:
    return PendingReason(Reason.NOT_FOUND, f'there is no {kind} "{name}"')


def _fault_in(pod: Json, template: PodTemplateInfo) -> str | None:
    if (count := template.rule_count) > MOST_RULES:
        what = "selector requirements, affinity terms, tolerations, host ports and resources"
        return f"a pod has {count} {what}; the limit is {MOST_RULES}"
    try:
        gpu = Gpu.from_annotations(pod["metadata"].get("annotations") or {})
    except BadShare as error:
        return f"the annotation {error}"
    if gpu and WHOLE_GPU in template.pod.requests:
        return f"a pod with a share cannot request {WHOLE_GPU} too"
    return None
