"""Stands between the operator and the API server, and spoils what it is told to."""

import asyncio
import base64
import random
import ssl
from collections import Counter
from contextlib import asynccontextmanager, suppress

import aiohttp
import orjson
import yaml
from aiohttp import web


def status(code, reason=""):
    return {"kind": "Status", "code": code, "reason": reason, "message": f"injected {code}"}


class Proxy:
    def __init__(self, session, server):
        self.error_rate = 0
        self.failing = lambda request: False
        """Picks the requests that get a 500."""
        self.injected = Counter()
        self.forced = []
        """The paths of the pods that were deleted without waiting for their node."""
        self._session, self._server = session, server
        self._random = random.Random(0)
        self._watches = {}

    def spoil_watches(self, how):
        """They expire with a 410, or fall silent."""
        self._watches = dict.fromkeys(self._watches, how)
        self.injected[how] += len(self._watches)

    async def handle(self, request):
        fault = self._random.random() < self.error_rate and self._random.choice(
            [401, 409, 429, 500, 503, 504]
        )
        fault = 500 if self.failing(request) else fault
        if fault == 409 and request.method == "GET":
            fault = None
        self.injected.update([fault] if fault else [])
        if fault and fault != 504:
            return web.json_response(status(fault, "Conflict" * (fault == 409)), status=fault)
        headers = {
            k: v
            for k, v in request.headers.items()
            if k in ("Authorization", "Content-Type", "User-Agent")
        }
        try:
            url, body = self._server + request.raw_path, await request.read()
            if request.method == "DELETE" and b'"gracePeriodSeconds":0' in body:
                self.forced.append(request.path)
            async with self._session.request(
                request.method, url, data=body or None, headers=headers
            ) as answer:
                if fault:  # the request took effect, and its answer is lost
                    return web.json_response(status(fault), status=fault)
                if request.query.get("watch") == "true" and answer.ok:
                    return await self._stream(request, answer)
                return web.Response(
                    body=await answer.read(), status=answer.status, content_type=answer.content_type
                )
        except aiohttp.ClientError:
            return web.json_response(status(502), status=502)

    async def _stream(self, request, answer):
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        await response.prepare(request)
        self._watches[id(response)] = None
        try:
            with suppress(aiohttp.ClientError):
                async for line in answer.content:
                    if (how := self._watches[id(response)]) == "expired":
                        await response.write(
                            orjson.dumps({"type": "ERROR", "object": status(410)}) + b"\n"
                        )
                        break
                    await (asyncio.Event().wait() if how == "silent" else response.write(line))
        finally:
            del self._watches[id(response)]
        return response


@asynccontextmanager
async def proxied(kubeconfig):
    """Yields the proxy, and a kubeconfig beside the given one that leads through it."""
    config = yaml.safe_load(kubeconfig.read_text())
    cluster = config["clusters"][0]["cluster"]
    authority = base64.b64decode(cluster.pop("certificate-authority-data")).decode()
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cadata=authority), limit=0)
    async with aiohttp.ClientSession(
        connector=connector, timeout=aiohttp.ClientTimeout()
    ) as session:
        proxy, app = Proxy(session, cluster["server"]), web.Application()
        app.router.add_route("*", "/{path:.*}", proxy.handle)
        runner = web.AppRunner(
            app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None
        )
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        cluster["server"] = f"http://127.0.0.1:{runner.addresses[0][1]}"
        (path := kubeconfig.with_name("proxied")).write_text(yaml.safe_dump(config))
        try:
            yield proxy, path
        finally:
            await runner.cleanup()
