"""Runs reconcilers when they are woken, each one pass at a time.

Handlers, cache events, plans and timers all lead to `reconcile`. Wake-ups that come before a pass
begins are served by that one pass. The queue starts only a few passes in each turn of the event
loop, so an event that wakes thousands of reconcilers holds up neither the loop nor urgent work.
"""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Coroutine

from malleo.controllers.pods.refusals import Refused
from malleo.kube.client import ApiError
from malleo.kube.lease import LeaseLost

log = logging.getLogger(__name__)

URGENT_PER_TURN, OTHERS_PER_TURN = 32, 4
LONGEST_RETRY = 15
SHORTEST_PAUSE, LONGEST_PAUSE = 5, 3600
"""How long a reconciler pauses after an unforeseen error. The pause doubles each time."""


class WorkQueue:
    def __init__(self, tasks: asyncio.TaskGroup, check_lease: Callable[[], None]) -> None:
        self.check_lease = check_lease
        self._tasks = tasks
        self._urgent: OrderedDict[Reconciler, None] = OrderedDict()
        self._others: OrderedDict[Reconciler, None] = OrderedDict()
        self._filled = asyncio.Event()

    def spawn(self, work: Coroutine[None, None, None]) -> None:
        try:
            self._tasks.create_task(work)
        except RuntimeError:  # A timer has outlived the task group.
            work.close()

    def add(self, reconciler: "Reconciler", urgent: bool) -> None:
        if urgent:
            self._others.pop(reconciler, None)
        (self._urgent if urgent or reconciler in self._urgent else self._others)[reconciler] = None
        self._filled.set()

    def discard(self, reconciler: "Reconciler") -> None:
        self._urgent.pop(reconciler, None)
        self._others.pop(reconciler, None)

    async def run(self) -> None:
        while await self._filled.wait():
            for lane, most in (self._urgent, URGENT_PER_TURN), (self._others, OTHERS_PER_TURN):
                for _ in range(min(most, len(lane))):
                    self.spawn(lane.popitem(last=False)[0].reconcile())
            if not (self._urgent or self._others):
                self._filled.clear()
            await asyncio.sleep(0)


class Reconciler(ABC):
    def __init__(self, queue: WorkQueue, name: str) -> None:
        self.name = name
        self._queue = queue
        self._closed = False
        self._running = False
        self._woken_while_running = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = 0.0
        self._resting_until = 0.0
        self._errors = 0
        self._faults = 0

    @abstractmethod
    async def _reconcile(self) -> None: ...

    def wake(self, urgent: bool = True) -> None:
        if self._running:
            self._woken_while_running = True
        elif self._resting_until > time.time():
            self.wake_at(self._resting_until)
        elif not self._closed:
            self._queue.add(self, urgent)

    def wake_at(self, when: float) -> None:
        """The earliest time wins. Each pass cancels the timer, and so must set what it needs."""
        if not self._closed and (self._timer is None or when < self._timer_at):
            self._cancel_timer()
            delay = max(when - time.time(), 0) + 0.001  # The loop rounds delays to milliseconds.
            self._timer = asyncio.get_running_loop().call_later(delay, self._timer_expired)
            self._timer_at = when

    def close(self) -> None:
        self._closed = True
        self._cancel_timer()
        self._queue.discard(self)

    async def reconcile(self) -> None:
        """Runs a pass now. If one is under way, another follows it."""
        if self._running or self._closed:
            self.wake()
            return
        self._running, self._woken_while_running = True, False
        self._cancel_timer()
        self._queue.discard(self)
        try:
            self._queue.check_lease()  # A leader that was frozen must decide nothing.
            await self._reconcile()
            self._errors = 0
        except Exception as error:
            self.fail(error)
        finally:
            self._running = False
        if self._woken_while_running:
            self.wake()

    def fail(self, error: Exception) -> None:
        """Schedules the next try. After LeaseLost there is none, as the process is about to end."""
        if isinstance(error, ApiError | Refused):
            log.warning("%s: %s", self.name, error)
            self._errors += 1
            self.wake_at(time.time() + min(0.05 * 2 ** min(self._errors, 10), LONGEST_RETRY))
        elif not isinstance(error, LeaseLost):
            until = time.time() + min(SHORTEST_PAUSE * 2 ** min(self._faults, 10), LONGEST_PAUSE)
            self._faults += 1
            self._on_fault(error, until)
            self.wake_at(until)

    def _on_fault(self, error: Exception, retry_at: float) -> None:
        """Handles an unforeseen error."""
        log.error("%s: %s", self.name, error, exc_info=error)

    def _rest(self, seconds: float) -> None:
        """Puts off the next pass that a wake-up asks for."""
        self._resting_until = time.time() + seconds

    def _timer_expired(self) -> None:
        self._timer = None
        self.wake()

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
