"""Carries out the newest request, and drops the work on any older one."""

import asyncio
from typing import NoReturn, Protocol

from malleo.launcher.journal import Hosts, Journal
from malleo.runtimes.protocol import Request


class Program(Protocol):
    """One kind of application, as the sidecar drives it."""

    async def install(self) -> None:
        """Give the main container what it needs, other than a host list."""

    async def run_on(self, hosts: Hosts) -> None:
        """Return once the application uses these hosts and nothing older can take effect.

        A newer request cancels this at any await, and the sidecar may be killed. So each call
        starts from what the journal and the supervisor say, and finishes what cannot be undone.
        """


class StaleRequestError(Exception):
    pass


class Rescaler:
    def __init__(self, program: Program, journal: Journal, tasks: asyncio.TaskGroup) -> None:
        self._program = program
        self._journal = journal
        self._tasks = tasks
        self._current: asyncio.Task[None] | None = None

    def resume(self) -> None:
        record = self._journal.record
        if record.request and record.request.epoch != record.report.epoch:
            self._current = self._tasks.create_task(self._carry_out(record.request))

    def submit(self, request: Request) -> None:
        newest = self._journal.record.request
        if request == newest:
            return
        if newest and request.epoch <= newest.epoch:
            raise StaleRequestError(f"another request with epoch {newest.epoch} came first")
        if self._current:
            self._current.cancel()
        self._journal.accept(request)
        self.resume()

    async def _carry_out(self, request: Request) -> None:
        # The main container stays held back until there is a worker to run on.
        if request.hosts or self._journal.record.hosts is not None:
            await self._program.run_on(request.hosts)
        self._journal.complete(request)


async def refuse(journal: Journal, reason: str) -> NoReturn:
    """Leave a request that can never be carried out open, until a newer one replaces it."""
    journal.refuse(reason)
    while True:
        await asyncio.Event().wait()
