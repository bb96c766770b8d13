"""The one task that plans. It wakes on change and on the plan's deadlines, and never polls."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from malleo.controllers import metrics
from malleo.scheduling.cycle.plan import plan
from malleo.scheduling.cycle.state import Plan
from malleo.scheduling.policies.interface import Policy
from malleo.scheduling.state.ledger import Ledger


class Scheduler:
    def __init__(self, ledger: Ledger, policy: Policy) -> None:
        self._ledger = ledger
        self._policy = policy
        self._due = asyncio.Event()

    def ledger_changed(self) -> None:
        if self._ledger.needs_plan:
            self._due.set()

    async def run(self, planned: Callable[[Plan], None]) -> None:
        while True:
            self._due.clear()
            with metrics.PLANNING.time():
                result = plan(self._ledger, time.time(), self._policy)
            planned(result)
            self.ledger_changed()
            await asyncio.sleep(0)  # a wait for an event that is set would not yield
            delay = None if result.again_at is None else result.again_at - time.time()
            with suppress(TimeoutError):
                async with asyncio.timeout(delay):
                    await self._due.wait()
