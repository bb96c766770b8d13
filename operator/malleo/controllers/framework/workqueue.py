"""What the reconcilers of all kinds have in common.

Handlers, pod events, plans and timers all lead to `reconcile`, which runs once at a time per
object. While this process leads it is the only writer of a status, so its own copy is the newest.
"""

import asyncio
import logging
import re
import time
from abc import ABC, abstractmethod

from malleo.api.model import Status
from malleo.api.objects import Json
from malleo.controllers.framework.dependencies import Context
from malleo.controllers.framework.set_aside import ACTING
from malleo.controllers.framework.step import Record
from malleo.controllers.pods.autoscaler_placeholders import PAUSE_SECONDS, Wanted
from malleo.controllers.translate import pods as translate
from malleo.kube.client import ApiError, Client
from malleo.kube.lease import LeaseLost
from malleo.kube.resources import Resource

log = logging.getLogger(__name__)

LONGEST_RETRY = 15
SHORTEST_ASIDE, LONGEST_ASIDE = 5, 3600
"""How long an object is left alone after an unforeseen error. It doubles each time."""

_TOO_LARGE = re.compile("request is too large|larger than max")


class Gone(Exception):
    """The object was deleted, and no watch has said so."""


class Refused(Exception):
    """The server will not do something, and asking again at once would not help."""


class Unstorable(Exception):
    """The server will not take an object's status, so nothing can be done for the object."""


class Reconciler(ABC):
    def __init__(self, context: Context, name: str) -> None:
        self.name = name
        self.uid = ""
        """In the ledger, if it has an object."""
        self.generation = 0
        self.enrolled = asyncio.Event()
        """Set once the ledger knows all that it needs to about the object."""
        self._context = context
        self._lock = asyncio.Lock()
        self._queued = False
        self._closed = False
        self._timer: asyncio.TimerHandle | None = None
        self._errors = 0
        self._times_aside = 0
        self._aside: tuple[Resource, Json, int, float] | None = None
        """The object and the generation that are set aside, and until when."""
        self._placeholder_obstacle: str | None = None

    @abstractmethod
    async def _reconcile(self) -> None: ...

    def _gone(self) -> None:
        raise NotImplementedError("it has no object")

    def _stand_down(self) -> tuple[Resource, Json] | None:
        """Withdraws its workload, whose pods stay. Returns the kind and the metadata of it."""
        return None

    def record_event(self, reason: str, message: str, warning: bool = False) -> None:
        log.warning("%s: %s", reason, message)

    def setting_changed(self) -> None:
        self.wake()

    def wake(self, delay: float = 0) -> None:
        if self._closed or self._queued:
            return
        if delay <= 0:
            self._queued = True
            self._context.spawn(self.reconcile())
            return
        loop = asyncio.get_running_loop()
        if self._timer is None or loop.time() + delay < self._timer.when():
            self._cancel_timer()
            self._timer = loop.call_later(delay, self.wake)

    def close(self) -> None:
        self._closed = True
        self.enrolled.set()
        self._cancel_timer()
        self._take_back()

    async def reconcile(self) -> None:
        async with self._lock:
            self._queued = False
            self._cancel_timer()
            try:
                self._context.kube.before_write()  # a leader that was frozen must decide nothing
                if not self._closed and not self._stays_aside():
                    await self._reconcile()
                    self._errors = 0
                    self._take_back()
            except Gone:
                self._gone()
            except LeaseLost:
                pass  # the process is about to end
            except (ApiError, Refused) as error:
                log.warning("%s: %s", self.name, error)
                self._errors += 1
                self.wake(min(0.05 * 2 ** min(self._errors, 10), LONGEST_RETRY))
            except Exception as error:  # one bad object harms only itself
                self._set_aside(error)
            finally:
                self.enrolled.set()

    def _stays_aside(self) -> bool:
        """An edit of the spec is tried at once."""
        generation, fault = self._context.aside.planner_faults.get(self.uid, (None, None))
        if fault and generation == self.generation:
            self._set_aside(fault)
            return True
        if self._aside and self._aside[2] == self.generation and time.time() < self._aside[3]:
            self.wake(max(self._aside[3] - time.time(), 0.001))
            return True
        return False

    def _set_aside(self, error: BaseException) -> None:
        pause = min(SHORTEST_ASIDE * 2 ** min(self._times_aside, 10), LONGEST_ASIDE)
        self._times_aside += 1
        if self._closed or (subject := self._stand_down()) is None:
            log.error("%s: %s", self.name, error, exc_info=error)
        else:
            resource, obj = subject[0], {"metadata": subject[1]}
            self._aside = resource, obj, self.generation, time.time() + pause
            self._context.aside.note(resource, obj, error, ACTING)
            self._context.ledger_changed()
        self.wake(pause)

    def _take_back(self) -> None:
        if self._aside:
            self._context.aside.note(self._aside[0], self._aside[1], None, ACTING)
            self._aside = None

    def _decided(self, record: Record) -> None:
        """Called when a pass has made its changes to the ledger, before its first write."""
        self._context.ledger_changed()
        self.enrolled.set()
        if record.again_at is not None:
            self.wake(max(record.again_at - time.time(), 0.001))

    async def _keep_placeholders(self, namespace: str, owner: str, wanted: Wanted) -> None:
        obstacle = await self._context.placeholders.keep(namespace, owner, wanted)
        if obstacle and obstacle != self._placeholder_obstacle:
            self.record_event("NoPlaceholder", obstacle, warning=True)
        self._placeholder_obstacle = obstacle
        if obstacle is not None:
            self.wake(PAUSE_SECONDS)

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None


class StatusWriter:
    """Writes one object's status, when it has changed, and never a namesake's."""

    def __init__(self, kube: Client, resource: Resource, obj: Json) -> None:
        meta = obj["metadata"]
        self.uid: str = meta["uid"]
        self._kube = kube
        self._path: tuple[Resource, str | None, str] = resource, meta.get("namespace"), meta["name"]
        self._stored: Json | None = obj.get("status")
        self._version = int(meta["resourceVersion"])

    @property
    def subject(self) -> tuple[Resource, Json]:
        resource, namespace, name = self._path
        return resource, {"namespace": namespace, "name": name, "uid": self.uid}

    def is_overwritten(self, obj: Json) -> bool:
        """By a former leader's last request. If so, the next `store` puts that right."""
        newer = int(obj["metadata"]["resourceVersion"]) > self._version
        if overwritten := newer and self._stored is not None and obj.get("status") != self._stored:
            self._stored = None
        return overwritten

    async def store(self, status: Status) -> None:
        value = status.to_json()
        if value == self._stored or not status.conditions:
            return  # with no condition, the planner is about to give one
        patch: list[Json] = [
            {"op": "test", "path": "/metadata/uid", "value": self.uid},
            {"op": "add", "path": "/status", "value": value},
        ]
        self._stored = None
        try:
            stored = await self._kube.patch(*self._path, patch, "status")
        except ApiError as error:
            if error.status in (404, 422):
                current = await self._kube.get(*self._path)
                if current is None or current["metadata"]["uid"] != self.uid:
                    raise Gone from None
            if error.status in (400, 413, 422) or _TOO_LARGE.search(str(error)):
                raise Unstorable(f"its status is refused: {error}") from None
            raise
        self._stored, self._version = value, int(stored["metadata"]["resourceVersion"])


def arrival(obj: Json) -> float:
    """Its place in line. Timestamps have whole seconds; within one, the order of arrival counts."""
    created = translate.timestamp(obj["metadata"]["creationTimestamp"])
    return min(max(created, time.time()), created + 0.999)
