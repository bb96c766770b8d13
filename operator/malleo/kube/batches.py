"""Many writes at once, but not all."""

import asyncio
from collections.abc import Awaitable, Iterable

BATCH = 32


async def in_batches(writes: Iterable[Awaitable[None]]) -> None:
    """Raises the first error, but only once no write is in flight, and starts none after it."""
    pending = iter(writes)
    while batch := [write for _, write in zip(range(BATCH), pending, strict=False)]:
        for outcome in await asyncio.gather(*batch, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
