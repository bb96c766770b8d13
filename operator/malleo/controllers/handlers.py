"""The handlers that Kopf calls with the events of Malleo's workloads, in order for each object.

They are event handlers, so Kopf stores nothing on the objects and adds no finalizer.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NoReturn, cast

import aiohttp
import kopf

from malleo.api.model import MAX_SECONDS
from malleo.controllers.feed import Feed, Session
from malleo.controllers.framework.adapter import JobAdapter
from malleo.controllers.framework.registry import Registry
from malleo.kube.client import Client


class _NoDiffs(kopf.DiffBaseStorage):
    """Event handlers use no diff, and Kopf would copy each object twice to make one."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


def _handler(registry: Registry, kind: type[JobAdapter]) -> Callable[..., Awaitable[None]]:
    async def handle(event: kopf.RawEvent, **_: Any) -> None:
        if reconciler := registry.take_in(kind, dict(event["object"]), event["type"] != "DELETED"):
            await reconciler.reconcile()

    return handle


async def run(
    kube: Client,
    registry: Registry,
    feeds: Mapping[type[JobAdapter], Feed],
    spawned: Callable[[], None],
) -> NoReturn:
    """Calls `spawned` once Kopf has installed its own signal handlers."""
    handlers = kopf.OperatorRegistry()

    for kind in feeds:
        kopf.on.event(kind.resource.api_version, kind.resource.plural, registry=handlers)(
            _handler(registry, kind)
        )

    @kopf.on.login(registry=handlers)
    async def login(**_: Any) -> kopf.AiohttpSession:
        session = cast("aiohttp.ClientSession", Session(kube, feeds.values()))
        return kopf.AiohttpSession(server="https://kubernetes", aiohttp_session=session)

    settings = kopf.OperatorSettings()
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.posting.enabled = False
    settings.scanning.disabled = True  # Scanning would need the right to watch all CRDs.
    settings.watching.inactivity_timeout = MAX_SECONDS  # The feeds notice a silent watch.
    settings.process.ultimate_exiting_timeout = None
    others = asyncio.all_tasks()
    tasks = await kopf.spawn_tasks(
        registry=handlers, settings=settings, standalone=True, clusterwide=True
    )
    spawned()
    await kopf.run_tasks(tasks, ignored=others)
    raise RuntimeError("Kopf has stopped")
