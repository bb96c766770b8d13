"""Kopf: it calls these handlers with the events of Malleo's workloads, in order per object.

They are event handlers, so Kopf stores nothing on the objects and adds no finalizer.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, cast

import aiohttp
import kopf

from malleo.api.model import MAX_SECONDS
from malleo.api.objects import GROUP, VERSION
from malleo.controllers.feed import Session
from malleo.controllers.framework.registry import Kind, Workloads
from malleo.kube.client import Client


class _NoDiffs(kopf.DiffBaseStorage):
    """Event handlers use no diff, and Kopf would copy each object twice to make one."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


def _handler(workloads: Workloads, kind: Kind) -> Callable[..., Awaitable[None]]:
    async def handle(event: kopf.RawEvent, **_: Any) -> None:
        if reconciler := workloads.take_in(kind, dict(event["object"]), event["type"] != "DELETED"):
            await reconciler.reconcile()

    return handle


async def run(kube: Client, workloads: Workloads, spawned: Callable[[], None]) -> None:
    """Calls `spawned` once Kopf has put in its own signal handlers."""
    handlers = kopf.OperatorRegistry()

    for kind in workloads.kinds:
        kopf.on.event(GROUP, VERSION, kind.resource.plural, registry=handlers)(
            _handler(workloads, kind)
        )

    @kopf.on.login(registry=handlers)
    async def login(**_: Any) -> kopf.AiohttpSession:
        session = cast("aiohttp.ClientSession", Session(kube, workloads.feeds.values()))
        return kopf.AiohttpSession(server="https://kubernetes", aiohttp_session=session)

    settings = kopf.OperatorSettings()
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.posting.enabled = False
    settings.scanning.disabled = True  # it would need the right to watch all CRDs
    settings.watching.inactivity_timeout = MAX_SECONDS  # the feeds notice a silent watch
    settings.process.ultimate_exiting_timeout = None
    others = asyncio.all_tasks()
    tasks = await kopf.spawn_tasks(
        registry=handlers, settings=settings, standalone=True, clusterwide=True
    )
    spawned()
    await kopf.run_tasks(tasks, ignored=others)
    raise RuntimeError("Kopf has stopped")
