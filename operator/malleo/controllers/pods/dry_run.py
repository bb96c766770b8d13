"""Learns what the API server makes of a pod template, with defaults and injected sidecars."""

import asyncio
import copy
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from malleo.api.objects import Json
from malleo.controllers.options import Binding
from malleo.controllers.pods.binding import bind
from malleo.controllers.translate.pods import needs_scheduler
from malleo.kube.client import ApiError, Client
from malleo.kube.resources import PODS
from malleo.runtimes import gpu
from malleo.runtimes.runtime import Installation, InvalidTemplate

FRESH_SECONDS = 60
"""A result is shared for only this long, because webhooks and policies can change unseen."""

MALFORMED = AttributeError, KeyError, TypeError, ValueError
"""What code raises when it meets a null, or a value of the wrong type, in a template."""


@dataclass(frozen=True)
class Template:
    """The pods that Malleo would create for one pod set."""

    path: str
    """Where the template is in its object's spec."""
    source: Json
    """The template as the user wrote it."""
    key: Hashable
    """Templates with equal keys share a dry run. They may differ only in `labels` and names."""
    build: Callable[[], Json] = field(compare=False)
    """Builds the first pod, with no node. It may raise InvalidTemplate."""
    labels: Mapping[str, str] = field(default_factory=dict)
    index_label: str | None = None


@dataclass(frozen=True, slots=True)
class DryRun:
    pod: Json | None
    """None if the template is too malformed to build a pod from."""
    is_estimate: bool = False
    """Whether the server refused the pod, so that only the known defaults are filled in."""
    fault: str | None = None
    forbids_node_name: bool = False
    """Whether admission lets the pod in only without a nodeName, for kube-scheduler to bind."""


class DryRuns:
    def __init__(
        self, kube: Client, binding: Binding, installation: Installation, nodes: Iterable[str]
    ) -> None:
        """`nodes` is a live view of the nodes' names."""
        self._kube = kube
        self._binding = binding
        self._installation = installation
        self._nodes = nodes
        self._shared: OrderedDict[Hashable, tuple[float, asyncio.Task[DryRun]]] = OrderedDict()

    def start(
        self, template: Template, namespace: str, limit_ranges: Sequence[Json], context: Hashable
    ) -> asyncio.Task[DryRun]:
        """`context` stands for whatever else is known to bear on the result."""
        now, key = time.monotonic(), (namespace, template.key, context)
        while self._shared and next(iter(self._shared.values()))[0] < now - FRESH_SECONDS:
            self._shared.popitem(last=False)
        if key not in self._shared:
            task = asyncio.create_task(self._run(key, template, namespace, limit_ranges))
            # asyncio would log the error of a dry run whose workloads are all gone by its end.
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
            self._shared[key] = now, task
        return self._shared[key][1]

    async def _run(
        self, key: Hashable, template: Template, namespace: str, limit_ranges: Sequence[Json]
    ) -> DryRun:
        accepted = None
        try:
            pod = template.build()
            gpu.assign_for_dry_run(pod, self._installation)
            try:
                return (accepted := await self._admit(pod))
            except ApiError as error:
                fault = None if error.exceeds_quota else f"{template.path}: {error}"
                return DryRun(_with_known_defaults(pod, limit_ranges), True, fault)
        except InvalidTemplate as error:
            return DryRun(None, fault=str(error))
        except MALFORMED:
            return DryRun(
                None, fault=f"{template.path}: {await self._fault_in(template, namespace)}"
            )
        finally:
            if accepted is None:  # A refusal is not shared with workloads that ask later.
                self._shared.pop(key, None)

    async def _admit(self, pod: Json) -> DryRun:
        """Sends the pod as the real pod will be sent, since a policy can forbid a nodeName."""
        if self._binding is not Binding.DIRECT or needs_scheduler(pod) or "nodeName" in pod["spec"]:
            return DryRun(await self._send(pod))
        bound = {**pod, "spec": {**pod["spec"]}}
        bind(bound, next(iter(self._nodes), "node"), Binding.DIRECT)
        try:
            admitted = await self._send(bound)
        except ApiError as error:
            if error.transient or error.exceeds_quota:
                raise
            return DryRun(await self._send(pod), forbids_node_name=True)
        admitted["spec"].pop("nodeName", None)
        return DryRun(admitted)

    async def _fault_in(self, template: Template, namespace: str) -> str:
        """Sends the user's template unchanged, because the server can name the bad field."""
        metadata = template.source.get("metadata", {}) | {"name": "pod", "namespace": namespace}
        try:
            await self._send({**template.source, "metadata": metadata})
        except ApiError as error:
            if error.transient:
                raise
            return str(error)
        return "a field is null or of the wrong type"

    async def _send(self, pod: Json) -> Json:
        # Under its own name, the pod would collide with the real one.
        metadata = {**pod["metadata"], "generateName": f"{pod['metadata']['name']}-", "name": ""}
        body = {**pod, "metadata": metadata}
        admitted = await self._kube.create(PODS, body, dryRun="All", fieldValidation="Strict")
        admitted["metadata"].pop("managedFields", None)
        return admitted


def _with_known_defaults(pod: Json, limit_ranges: Iterable[Json]) -> Json:
    pod = copy.deepcopy(pod)
    spec = pod["spec"]
    rules = [
        rule
        for limit_range in limit_ranges
        for rule in limit_range["spec"].get("limits") or ()
        if rule["type"] == "Container"
    ]
    for container in (*(spec.get("initContainers") or ()), *spec["containers"]):
        resources = container.get("resources") or {}
        limits = resources.get("limits") or {}
        requests = limits | (resources.get("requests") or {})
        for rule in rules:
            limits = rule.get("default", {}) | limits
            requests = rule.get("defaultRequest", {}) | requests
        container["resources"] = {"requests": requests, "limits": limits}
        if spec.get("hostNetwork"):
            for port in container.get("ports") or ():
                port["hostPort"] = port["containerPort"]
    return pod
