"""Serves Kopf the events of Malleo's own watches, in place of a connection of its own.

Kopf's client ends the operator over one object that is too deep to parse, reports no deletion that
falls between two lists, and cannot renew a kubeconfig's credentials as kubectl does. Kopf accepts a
custom HTTP session, so it gets one whose lists are empty and whose watches never break.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable, Iterator
from functools import partial
from typing import Any, Self
from urllib.parse import urlsplit

import orjson

from malleo.api.objects import Json
from malleo.kube import wire
from malleo.kube.client import ApiError, Client
from malleo.kube.resources import Resource
from malleo.kube.watch import Watch

log = logging.getLogger(__name__)

RETRY_SECONDS = 1


class Feed:
    """The events of one kind that nobody has handled yet."""

    def __init__(self, kube: Client, resource: Resource) -> None:
        self.resource = resource
        self.watch = Watch(
            kube, resource, partial(self._put, "MODIFIED"), partial(self._put, "DELETED")
        )
        self._lines: asyncio.Queue[bytes] = asyncio.Queue()

    def drain(self) -> Iterator[Json]:
        while not self._lines.empty():
            yield orjson.loads(self._lines.get_nowait())

    async def iter_chunked(self, _size: int) -> AsyncIterator[bytes]:
        """As the content of an aiohttp response."""
        while True:
            yield await self._lines.get()

    def _put(self, kind: str, obj: Json) -> None:
        obj["metadata"].pop("managedFields", None)
        event = {"type": kind, "object": obj}
        try:
            line = orjson.dumps(event)
        except orjson.JSONEncodeError:
            line = orjson.dumps(wire.shallow(event))
        self._lines.put_nowait(line + b"\n")


class Session:
    """As much of aiohttp's ClientSession as Kopf uses."""

    closed = False

    def __init__(self, kube: Client, feeds: Iterable[Feed]) -> None:
        self.headers: dict[str, str] = {}
        self._kube = kube
        self._feeds = {feed.resource.path(): feed for feed in feeds}

    async def request(self, method: str, url: str, **_: Any) -> "_Response":
        parts = urlsplit(url)
        if feed := self._feeds.get(parts.path):
            return _Response({"items": []}, feed)  # Kopf reads one for a list, and one for a watch
        while True:  # Kopf also discovers the API, once
            try:
                return _Response(await self._kube.request(method.upper(), parts.path))
            except ApiError as error:
                log.warning("reading %s: %s", parts.path, error)
                await asyncio.sleep(RETRY_SECONDS)

    async def close(self) -> None:
        """The client outlives Kopf."""


class _Response:
    status = 200

    def __init__(self, body: Json, content: Feed | None = None) -> None:
        self.content = content
        self._body = body

    async def json(self) -> Json:
        return self._body

    def close(self) -> None:
        """It holds no connection."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
