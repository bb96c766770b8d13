"""Makes the PodGroup for an owner's pods, and keeps its spec in line with the owner."""

import hashlib
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self

import orjson

from malleo.api import group_annotations
from malleo.api.objects import GROUP_DIGEST_ANNOTATION, GROUP_KEY_ANNOTATION, Json
from malleo.api.podgroup import GroupSpec
from malleo.controllers.cache.indexes import WorkloadKey
from malleo.controllers.cache.memberships import Membership
from malleo.controllers.cache.owners import MALFORMED, Trouble
from malleo.controllers.framework.dependencies import Dependencies
from malleo.controllers.framework.step import Step
from malleo.controllers.kinds.podgroup.owners import Owners
from malleo.controllers.translate.owners import group_spec
from malleo.controllers.translate.pod_view import PodView, controller_of
from malleo.kube.client import ApiError
from malleo.kube.resources import POD_GROUPS, PODS
from malleo.scheduling.model.reasons import PendingReason, Reason

RECREATE_SECONDS = 2
"""A group that was deleted comes back only after this long, since its owner may be going too."""
BEING_MADE = PendingReason(Reason.WAITING_FOR_MEMBERS, "its PodGroup is being created")


class MadeGroup:
    def __init__(self, deps: Dependencies, key: WorkloadKey, membership: Membership) -> None:
        self.owner = membership.owner
        self.fault: PendingReason | None = None
        """Why the group cannot be made, or why no run of it may start."""
        self.wanted: GroupSpec | None = None
        """The spec to store, if the object does not have it yet."""
        self._deps = deps
        self._key = key
        self._membership = membership
        self._uid: str | None = None
        self._digest: str | None = None
        """Of the spec that was last written. Others' edits, such as an admission policy's
        defaults, therefore stay until the owner changes."""
        self._inputs: object = None
        self._size: int | None = None
        self._reference = self.owner
        self._member: PodView | None = None
        now = time.time()
        is_back = now > membership.found_at + RECREATE_SECONDS
        self._write_at = self._read_since = now + RECREATE_SECONDS if is_back else 0

    @classmethod
    def of_object(cls, deps: Dependencies, key: WorkloadKey, obj: Json) -> Self | None:
        """None for a group that somebody else has written, or has copied under another name."""
        annotations, owner = obj["metadata"].get("annotations", {}), controller_of(obj)
        if owner is None or GROUP_KEY_ANNOTATION not in annotations:
            return None
        rule = deps.cache.owners.rule_for(owner)
        with suppress(orjson.JSONDecodeError):
            group_key = orjson.loads(annotations[GROUP_KEY_ANNOTATION])
            membership = Membership(
                owner._replace(uid="") if rule and rule.named_by else owner, group_key
            )
            if membership.group == key.name:
                made = cls(deps, key, membership)
                made._uid = obj["metadata"]["uid"]
                made._digest = annotations.get(GROUP_DIGEST_ANNOTATION)
                return made
        return None

    @property
    def is_named(self) -> bool:
        """Whether the owner is another project's group object, whose edits no pod would show."""
        return not self.owner.uid

    def prepare(self, active: Sequence[PodView], owners: Owners, wake: Callable[[], None]) -> bool:
        """Returns False until the owner has been read recently enough for these members."""
        if not active or time.time() < self._read_since:
            return True
        seen = sorted(pod.first_seen for pod in active)
        since = (
            self._read_since if any(pod.node for pod in active) else max(self._read_since, seen[0])
        )
        if self._size is not None and len(seen) > self._size:  # The owner may have been scaled up.
            since = max(since, seen[self._size])
        size = self._size
        if not owners.require(self.owner, since, wake):
            return False
        self._derive(active, owners)
        return self._size == size or self.prepare(active, owners, wake)

    def is_due(self, step: Step) -> bool:
        return step.set_timer(self._write_at).expired and self.wanted is not None

    async def write(self) -> None:
        assert self.wanted is not None
        spec, digest = self.wanted, _digest(self.wanted)
        try:
            if self._uid is None or not await self._patch(spec, digest):
                await self._create(spec, digest)
        except ApiError as error:
            if not error.transient:
                message = f"the PodGroup for {self.owner} cannot be written: {error}"
                self.fault = PendingReason(Reason.INVALID_TEMPLATE, message)
            raise
        self.fault = None
        if self._uid:
            self._digest, self.wanted = digest, None
        else:  # The watch is about to bring the object, and a new reconciler with it.
            self._write_at = time.time() + RECREATE_SECONDS

    def _derive(self, active: Sequence[PodView], owners: Owners) -> None:
        given: dict[str, str] = {}
        for pod in sorted(active, key=lambda pod: (pod.created, pod.name)):
            given |= group_annotations.given(pod.annotations, pod.labels)
        reading, self._member = owners.readings.get(self.owner), active[0]
        if self._inputs == (inputs := (reading and reading.began, given)):
            return
        self._inputs, self.wanted, self.fault = inputs, None, None
        if reading and reading.fault:
            stands = self._uid and reading.trouble is Trouble.UNREADABLE
            self.fault = None if stands else reading.fault
            return
        obj, options = (reading and reading.obj) or {}, self._deps.options
        rule = self._deps.cache.owners.rule_for(self.owner)
        try:
            spec, self._size = group_spec(
                rule, obj, self._membership.key, given, options.scheduler_names
            )
        except MALFORMED as error:
            self.fault = PendingReason(Reason.INVALID_TEMPLATE, f"{self.owner}: {error}")
            return
        self.wanted = spec if _digest(spec) != self._digest else None
        self._reference = self.owner._replace(uid=obj["metadata"]["uid"]) if obj else self.owner

    async def _patch(self, spec: GroupSpec, digest: str) -> bool:
        """Returns False if the object had to be deleted, for a field that cannot be changed."""
        kube, namespace, name = self._deps.kube, self._key.namespace, self._key.name
        path = "/metadata/annotations/" + GROUP_DIGEST_ANNOTATION.replace("/", "~1")
        patch: list[Json] = [
            {"op": "test", "path": "/metadata/uid", "value": self._uid},
            {"op": "add", "path": path, "value": digest},
            {"op": "add", "path": "/spec", "value": spec.to_json()},
        ]
        try:
            await kube.patch(POD_GROUPS, namespace, name, patch)
        except ApiError as error:
            if "cannot be changed" not in str(error):
                raise
            await kube.delete(POD_GROUPS, namespace, name, self._uid or "")
            return False
        return True

    async def _create(self, spec: GroupSpec, digest: str) -> None:
        owner, namespace = self._reference, self._key.namespace
        reference = {"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name}
        metadata = {
            "name": self._key.name,
            "namespace": namespace,
            "ownerReferences": [{**reference, "uid": owner.uid, "controller": True}],
            "annotations": {
                GROUP_KEY_ANNOTATION: orjson.dumps(self._membership.key).decode(),
                GROUP_DIGEST_ANNOTATION: digest,
            },
        }
        kind = {"apiVersion": POD_GROUPS.api_version, "kind": POD_GROUPS.kind}
        try:
            await self._deps.kube.create(
                POD_GROUPS, {**kind, "metadata": metadata, "spec": spec.to_json()}
            )
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
            return
        if (pod := self._member) and not self._deps.cache.owners.rule_for(owner):
            message = f"Malleo has no rule to read {owner}, so its group goes by annotations alone"
            about = PODS.reference(namespace, pod.name, pod.uid)
            self._deps.events.record(about, "NoOwnerRule", message, warning=True)


def _digest(spec: GroupSpec) -> str:
    content = orjson.dumps(spec.to_json(), option=orjson.OPT_SORT_KEYS)
    return hashlib.sha256(content).hexdigest()[:16]
