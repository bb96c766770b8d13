"""A pod's true shape: what the API server makes of it, with defaults and injected sidecars."""

import asyncio
import copy
import time
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from malleo.api.objects import Json
from malleo.controllers.pods.binding import Binding, bind, needs_scheduler
from malleo.kube.client import ApiError, Client
from malleo.kube.resources import PODS

FRESH_SECONDS = 60
"""Webhooks and policies can change unseen."""


def exceeds_quota(error: ApiError) -> bool:
    """Quota is the last check, so such a pod has passed all the others."""
    return error.status == 403 and "exceeded quota" in str(error)


class Rehearsal(NamedTuple):
    pod: Json
    forbids_node_name: bool = False
    """Whether admission lets it in only without a nodeName, for kube-scheduler to bind."""


class DryRuns:
    """Jobs with the same template share one request. Refusals are never kept."""

    def __init__(self, kube: Client, binding: Binding, nodes: Iterable[str]) -> None:
        """`nodes` is a live view of their names."""
        self._kube = kube
        self._binding = binding
        self._nodes = nodes
        self._answers: dict[Hashable, tuple[float, asyncio.Task[Rehearsal]]] = {}

    async def admitted(self, key: Hashable, build: Callable[[], Json]) -> Rehearsal:
        now = time.monotonic()
        while self._answers and next(iter(self._answers.values()))[0] < now - FRESH_SECONDS:
            del self._answers[next(iter(self._answers))]
        if key not in self._answers:
            self._answers[key] = now, asyncio.create_task(self._rehearse(build()))
        try:
            return await asyncio.shield(self._answers[key][1])
        except ApiError:
            self._answers.pop(key, None)
            raise

    async def fault_in(self, template: Json, metadata: Json) -> str:
        """For a template too malformed to add to. The server knows which field it is."""
        try:
            await self._attempt({**template, "metadata": template.get("metadata", {}) | metadata})
        except ApiError as error:
            if error.transient:
                raise
            return str(error)
        return "a field is null or of the wrong type"

    async def _rehearse(self, pod: Json) -> Rehearsal:
        """The pod goes as the real one will, since a policy can forbid setting a nodeName."""
        if self._binding is not Binding.DIRECT or needs_scheduler(pod) or "nodeName" in pod["spec"]:
            return Rehearsal(await self._attempt(pod))
        bound = {**pod, "spec": {**pod["spec"]}}
        bind(bound, next(iter(self._nodes), "node"), Binding.DIRECT)
        try:
            admitted = await self._attempt(bound)
        except ApiError as error:
            if error.transient or exceeds_quota(error):
                raise
            return Rehearsal(await self._attempt(pod), forbids_node_name=True)
        admitted["spec"].pop("nodeName", None)
        return Rehearsal(admitted)

    async def _attempt(self, pod: Json) -> Json:
        # Under its own name it would collide with the real one.
        metadata = {**pod["metadata"], "generateName": f"{pod['metadata']['name']}-", "name": ""}
        body = {**pod, "metadata": metadata}
        return await self._kube.create(PODS, body, dryRun="All", fieldValidation="Strict")


def estimate(pod: Json, limit_ranges: Iterable[Json]) -> Json:
    """The defaults that are known without the server, for when a full quota refuses dry runs."""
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
