"""The lane for writes that only explain: pending reasons, Queue statuses and Events.

A few workers send these writes in order. While other requests are being written, such as the
creation of pods, the lane slows to a trickle and leaves the API server to those requests. On a
cluster that is never quiet, a write gives way for a limited time only.

A write is queued under a key, and a key is in the lane only once. The write is a function that
is called when its turn comes, so it can send whatever is newest by then.
"""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable

from malleo.kube.client import IN_BACKGROUND, ApiError, Client

log = logging.getLogger(__name__)

WORKERS = 4
RELIEF_WORKERS = 12
"""These send only overdue writes, which a slow server would otherwise let pile up."""
QUIET_SECONDS = 0.03
"""The lane runs at full speed once no other write has been sent for this long."""
TRICKLE_PER_SECOND = 4
"""The lane's rate while other writes are being sent."""
LONGEST_WAIT_SECONDS = 30
"""A write that has waited this long is sent whatever else is being written."""
THROTTLED_PER_SECOND = 5

Write = Callable[[], Awaitable[None]]


class _Backlog:
    def __init__(self) -> None:
        self.writes: OrderedDict[Hashable, tuple[float, Write]] = OrderedDict()
        """Each write with the time since when its key has been waiting."""
        self._filled = asyncio.Event()

    def put(self, key: Hashable, write: Write) -> None:
        since = self.writes[key][0] if key in self.writes else time.monotonic()
        self.writes[key] = since, write
        self._filled.set()

    def pop(self) -> tuple[Hashable, Write]:
        key, (_, write) = self.writes.popitem(last=False)
        return key, write

    @property
    def waiting_since(self) -> float:
        return next(iter(self.writes.values()))[0]

    async def wait(self) -> None:
        while not self.writes:
            self._filled.clear()
            await self._filled.wait()


class BackgroundWrites:
    def __init__(self, kube: Client) -> None:
        self._kube = kube
        self._ready = _Backlog()
        self._throttled = _Backlog()
        self._next_trickle = 0.0

    def put(self, key: Hashable, write: Write) -> None:
        self._throttled.writes.pop(key, None)
        self._ready.put(key, write)

    def put_throttled(self, key: Hashable, write: Write) -> None:
        """For a write that only brings the numbers in a message up to date. One change in the
        cluster can outdate thousands of messages, so all such writes share one low rate."""
        (self._ready if key in self._ready.writes else self._throttled).put(key, write)

    def cancel(self, key: Hashable) -> None:
        self._ready.writes.pop(key, None)
        self._throttled.writes.pop(key, None)

    async def run(self) -> None:
        IN_BACKGROUND.set(True)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._release_throttled())
            for _ in range(WORKERS):
                tasks.create_task(self._work())
            for _ in range(RELIEF_WORKERS):
                tasks.create_task(self._relieve())

    async def _release_throttled(self) -> None:
        while True:
            await self._throttled.wait()
            self._ready.put(*self._throttled.pop())
            await asyncio.sleep(1 / THROTTLED_PER_SECOND)

    async def _work(self) -> None:
        while True:
            await self._ready.wait()
            now = time.monotonic()
            if now < min(self._kube.last_write + QUIET_SECONDS, self._next_trickle):
                await asyncio.sleep(QUIET_SECONDS)
                continue
            self._next_trickle = now + 1 / TRICKLE_PER_SECOND
            await self._send_oldest()

    async def _relieve(self) -> None:
        while True:
            await self._ready.wait()
            if (left := self._ready.waiting_since + LONGEST_WAIT_SECONDS - time.monotonic()) > 0:
                await asyncio.sleep(left)
            else:
                await self._send_oldest()

    async def _send_oldest(self) -> None:
        try:
            await self._ready.pop()[1]()
        except ApiError as error:
            log.warning("dropped a background write: %s", error)
        await asyncio.sleep(0)  # A write that had nothing to send has not yielded.
