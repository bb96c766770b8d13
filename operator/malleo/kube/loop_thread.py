"""A second event loop in a thread of its own, for requests that must not wait for the main loop."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Self, TypeVar

Result = TypeVar("Result")

PULSE_SECONDS = 1


class LoopThread:
    """Its methods are called on the main loop. Only `main_loop_silence` is for either thread."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._pulse = time.monotonic()

    @property
    def main_loop_silence(self) -> float:
        """For how many seconds the main loop has not been seen to run."""
        return time.monotonic() - self._pulse

    async def run(self, work: Coroutine[None, None, Result]) -> Result:
        """Runs the coroutine in the thread. Cancelling the caller cancels the coroutine too."""
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    @asynccontextmanager
    async def enter(self, context: AbstractAsyncContextManager[Result]) -> AsyncIterator[Result]:
        """Enters and leaves the context in the thread, as a client that is used there must be."""
        value = await self.run(context.__aenter__())
        try:
            yield value
        finally:
            await self.run(context.__aexit__(None, None, None))

    async def __aenter__(self) -> Self:
        self._thread.start()
        self._beat()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._timer.cancel()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _beat(self) -> None:
        self._pulse = time.monotonic()
        self._timer = asyncio.get_running_loop().call_later(PULSE_SECONDS, self._beat)
