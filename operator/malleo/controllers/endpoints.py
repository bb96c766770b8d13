"""/metrics, /healthz and /readyz."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest


@dataclass
class Health:
    ready: bool = False
    """A leader is ready once it plans. A standby is always ready, so that rolling updates end."""
    observe: Callable[[], None] = lambda: None
    """Brings the gauges up to date."""


@asynccontextmanager
async def serving(health: Health, host: str, port: int) -> AsyncIterator[None]:
    async def alive(_: web.Request) -> web.Response:
        # A task that dies takes the process with it, so only a blocked loop is left to detect.
        return web.Response(text="ok\n")

    async def ready(_: web.Request) -> web.Response:
        return web.Response(text="ok\n") if health.ready else web.Response(status=503, text="no\n")

    async def scrape(_: web.Request) -> web.Response:
        health.observe()
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application()
    app.add_routes(
        [web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", scrape)]
    )
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, host or None, port).start()
        yield
    finally:
        await runner.cleanup()
