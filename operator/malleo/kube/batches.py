"""Bulk work in portions, so that neither the API server nor the event loop is flooded."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Iterable
from typing import TypeVar

BATCH = 32
SLICE_SECONDS = 0.01

Item = TypeVar("Item")


async def in_batches(writes: Iterable[Awaitable[None]]) -> None:
    """Raises the first error, but only once no write is in flight, and starts no write after it."""
    pending = iter(writes)
    while batch := [write for _, write in zip(range(BATCH), pending, strict=False)]:
        if len(batch) == 1:
            await batch[0]
            continue
        for outcome in await asyncio.gather(*batch, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome


class TimeSlice:
    """Lets other tasks run whenever a loop has taken SLICE_SECONDS."""

    def __init__(self) -> None:
        self._ends_at = time.monotonic() + SLICE_SECONDS

    async def pause_if_over(self) -> None:
        if time.monotonic() > self._ends_at:
            await asyncio.sleep(0)
            self._ends_at = time.monotonic() + SLICE_SECONDS


async def in_slices(items: Iterable[Item]) -> AsyncIterator[Item]:
    time_slice = TimeSlice()
    for item in items:
        await time_slice.pause_if_over()
        yield item
