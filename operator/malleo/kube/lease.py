"""One Lease. The holder counts the lease time from the moment before it sent a renewal.

All requests are made in a thread of their own, so that a long computation on the main loop cannot
delay a renewal. The public methods are called on the main loop.
"""

import asyncio
import logging
import time
from contextlib import suppress
from datetime import UTC, datetime

from malleo.api.objects import GROUP, Json
from malleo.kube.client import ApiError, Client
from malleo.kube.loop_thread import LoopThread
from malleo.kube.resources import LEASES, NAMESPACES

log = logging.getLogger(__name__)

WANTED = f"{GROUP}/wanted"
HUNG_AFTER_LEASES = 4
"""A main loop that stays silent for this many lease durations is taken to hang. The Lease is then
left to lapse, so that a standby can take over."""


class LeaseLost(Exception):
    """Another process may be the leader by now."""


class Lease:
    def __init__(
        self,
        thread: LoopThread,
        kube: Client,
        namespace: str,
        name: str,
        holder: str,
        seconds: int,
        labels: Json,
    ) -> None:
        """`kube` must have been connected in the thread."""
        self.name = name
        self.wanted = False
        """Whether another process has asked for the Lease since this process took it."""
        self._thread = thread
        self._kube = kube
        self._namespace = namespace
        self._holder = holder
        self._seconds = seconds
        self._labels = labels
        self._deadline = 0.0
        self._version = ""
        self._taken = asyncio.Event()
        self._writing = asyncio.Lock()

    @property
    def held(self) -> bool:
        return time.monotonic() < self._deadline

    def check(self) -> None:
        """A Lease fences nothing by itself, so every write asks first."""
        if not self.held:
            raise LeaseLost(f"the Lease {self._namespace}/{self.name} was not renewed in time")

    async def take(self, lapsed: Json | None) -> bool:
        """Takes the Lease, unless it has changed since it was read as `lapsed`."""
        return await self._thread.run(self._take(lapsed))

    async def ask_for(self, current: Json) -> None:
        """Asks the holder to give the Lease up. The caller repeats a request that fails."""
        if WANTED not in current["metadata"].get("annotations", ()):
            metadata = {**current["metadata"], "annotations": {WANTED: self._holder}}
            with suppress(ApiError):
                await self._thread.run(
                    self._kube.replace(LEASES, {**current, "metadata": metadata})
                )

    async def keep(self) -> None:
        """Renews the Lease whenever this process has taken it. Raises LeaseLost if that fails."""
        await self._thread.run(self._keep())

    async def release(self) -> None:
        """Lets a standby take over at once."""
        await self._thread.run(self._release())

    async def _take(self, lapsed: Json | None) -> bool:
        try:
            self._version = (lapsed or await self._create())["metadata"]["resourceVersion"]
            await self._write(self._holder)
        except ApiError as error:
            if error.status == 403:
                raise
            if error.status != 409:
                log.warning("taking the Lease %s: %s", self.name, error)
            return False
        self.wanted = False
        self._taken.set()
        return True

    async def _keep(self) -> None:
        pause = self._seconds / 3
        while await self._taken.wait():
            await asyncio.sleep(pause)
            try:
                async with asyncio.timeout(self._seconds / 3), self._writing:
                    if self._taken.is_set():
                        self.check()
                        self._check_main_loop()
                        await self._renew()
                pause = self._seconds / 3
            except (ApiError, TimeoutError) as error:
                log.warning("renewing the Lease: %r", error)
                pause = self._seconds / 30

    def _check_main_loop(self) -> None:
        if (silence := self._thread.main_loop_silence) > HUNG_AFTER_LEASES * self._seconds:
            log.error("the operator has hung for %.0f s, so the Lease is left to lapse", silence)
            raise LeaseLost(f"the Lease {self._namespace}/{self.name} was given up during a hang")

    async def _release(self) -> None:
        self._taken.clear()
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(2), self._writing:
                # A renewal that was cut short, or a standby's request, may have changed the Lease.
                if self.held and await self._is_still_own():
                    await self._write(None)
        self._deadline = 0.0

    async def _renew(self) -> None:
        try:
            await self._write(self._holder)
        except ApiError as error:
            if error.status != 409:
                raise
            # A renewal that timed out may have been stored all the same.
            if not await self._is_still_own():
                self._deadline = 0.0
                raise
            await self._write(self._holder)

    async def _is_still_own(self) -> bool:
        current = await self._kube.get(LEASES, self._namespace, self.name)
        if current is None or current["spec"].get("holderIdentity") != self._holder:
            return False
        self._version = current["metadata"]["resourceVersion"]
        self.wanted |= WANTED in current["metadata"].get("annotations", ())
        return True

    async def _create(self) -> Json:
        lease = {"metadata": {"name": self.name}, "spec": {}}
        try:
            return await self._kube.request("POST", LEASES.path(self._namespace), lease)
        except ApiError as error:
            if error.status != 404:
                raise
        # Outside a cluster, no chart has made the namespace.
        await self._kube.request("POST", NAMESPACES.path(), {"metadata": {"name": self._namespace}})
        return await self._kube.request("POST", LEASES.path(self._namespace), lease)

    async def _write(self, holder: str | None) -> None:
        sent = time.monotonic()
        lease = {
            "metadata": {
                "name": self.name,
                "labels": self._labels,
                "resourceVersion": self._version,
            },
            "spec": {
                "holderIdentity": holder,
                "leaseDurationSeconds": self._seconds,
                "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            },
        }
        stored = await self._kube.request("PUT", LEASES.path(self._namespace, self.name), lease)
        self._version = stored["metadata"]["resourceVersion"]
        self._deadline = sent + self._seconds
