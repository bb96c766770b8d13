"""Reads pods' owners one by one, when a group needs them.

There is no watch, so the operator needs only the right to `get` an owner, and a kind that no pod
refers to costs nothing. Whoever asks says how recent the reading must be.
"""

import asyncio
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from malleo.api.objects import Json
from malleo.api.owners import Rule, Rules
from malleo.controllers.translate.owners import Progress, progress_of
from malleo.controllers.translate.pod_view import OwnerRef
from malleo.kube.client import ApiError, Client
from malleo.kube.resources import Resource
from malleo.scheduling.model.reasons import PendingReason, Reason

WORKERS = 16
KEPT_SECONDS = 60
TRIES = 3
_NAME = re.compile(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?")


class Trouble(Enum):
    GONE = auto()
    NOT_INSTALLED = auto()
    UNREADABLE = auto()
    UNREACHABLE = auto()
    """The API server has failed, and may well answer the next time."""


@dataclass(frozen=True, slots=True)
class Reading:
    """It has either the object and its progress, or the trouble and a pending reason."""

    began: float
    obj: Json | None = None
    progress: Progress | None = None
    trouble: Trouble | None = None
    fault: PendingReason | None = None


class OwnerCache:
    def __init__(self, kube: Client, rules: Rules) -> None:
        self._kube = kube
        self._rules = rules
        self._readings: dict[tuple[str, OwnerRef], Reading] = {}
        """Oldest first."""
        self._waiting: dict[tuple[str, OwnerRef], dict[Callable[[], None], None]] = {}
        self._queue: asyncio.Queue[tuple[str, OwnerRef, Rule]] = asyncio.Queue()

    def rule_for(self, owner: OwnerRef | None) -> Rule | None:
        return self._rules.find(owner.api_version, owner.kind) if owner else None

    def read(
        self, namespace: str, owner: OwnerRef, since: float, done: Callable[[], None]
    ) -> Reading | None:
        """A reading that began at `since` or later. If there is none, `done` is called when it is
        worth asking again. The owner's kind must have a rule."""
        key = namespace, owner
        if (reading := self._readings.get(key)) and reading.began >= since:
            return reading
        if key not in self._waiting and (rule := self.rule_for(owner)):
            self._queue.put_nowait((namespace, owner, rule))
        self._waiting.setdefault(key, {})[done] = None
        return None

    async def settled(self) -> None:
        await self._queue.join()

    async def run(self) -> None:
        await asyncio.gather(self._expire(), *(self._work() for _ in range(WORKERS)))

    async def _work(self) -> None:
        while True:
            namespace, owner, rule = await self._queue.get()
            reading = await self._get(namespace, owner, rule)
            self._readings.pop((namespace, owner), None)
            self._readings[namespace, owner] = reading
            for done in self._waiting.pop((namespace, owner)):
                done()
            self._queue.task_done()

    async def _expire(self) -> None:
        while True:
            await asyncio.sleep(KEPT_SECONDS / 2)
            oldest = time.time() - KEPT_SECONDS
            self._readings = {key: r for key, r in self._readings.items() if r.began > oldest}

    async def _get(self, namespace: str, owner: OwnerRef, rule: Rule) -> Reading:
        began = time.time()

        def troubled(trouble: Trouble, message: str) -> Reading:
            invalid = trouble in (Trouble.UNREADABLE, Trouble.UNREACHABLE)
            reason = Reason.OWNER_UNREADABLE if invalid else Reason.NOT_FOUND
            return Reading(
                began, trouble=trouble, fault=PendingReason(reason, f"{owner} {message}")
            )

        if not _NAME.fullmatch(owner.name):  # A reference can hold any text, and this one is a URL.
            return troubled(Trouble.GONE, "does not exist")
        try:
            obj = await self._fetch(
                Resource(rule.api_version, rule.resource), namespace, owner.name
            )
        except ApiError as error:
            if error.status != 404:
                trouble = Trouble.UNREACHABLE if error.transient else Trouble.UNREADABLE
                return troubled(trouble, f"cannot be read: {error}")
            if f'"{owner.name}"' in str(error):
                return troubled(Trouble.GONE, "does not exist")
            return troubled(Trouble.NOT_INSTALLED, "is of a kind that the cluster does not serve")
        meta = obj["metadata"]
        if owner.uid not in ("", meta["uid"]):
            return troubled(Trouble.GONE, "is gone, and another object has its name")
        if "deletionTimestamp" in meta:
            return troubled(Trouble.GONE, "is being deleted")
        meta.pop("managedFields", None)
        try:
            return Reading(began, obj, progress_of(rule, obj))
        except Exception as error:  # An owner's schema may allow far more than its rule expects.
            return troubled(Trouble.UNREADABLE, f"cannot be read: {error}")

    async def _fetch(self, resource: Resource, namespace: str, name: str) -> Json:
        for attempt in range(TRIES - 1):
            try:
                return await self._kube.request("GET", resource.path(namespace, name))
            except ApiError as error:
                if not error.transient:
                    raise
            await asyncio.sleep(0.2 * 4**attempt)
        return await self._kube.request("GET", resource.path(namespace, name))
