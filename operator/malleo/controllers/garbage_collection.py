"""Keeps Python's garbage collector from holding up the event loop.

A full collection stops every task for as long as it takes to walk its objects, which is seconds for
the ledger of a large cluster. So whenever many objects have survived one, they are frozen, which
leaves them out of later collections. Reference counting still frees a frozen object, unless that
object is part of a cycle, as the bodies that Kopf is handling are. In case such cycles pile up,
everything is thawed once the heap has doubled.
"""

import gc
import sys
import time

THRESHOLD = 5000
MOST_SURVIVORS = 40_000
"""A collection walks about a million objects a second."""
THAW_SECONDS = 3600
"""The least time between thaws, since the heap also doubles while an empty cluster fills."""


def keep_collections_short() -> None:
    gc.set_threshold(THRESHOLD, 1, 1)
    gc.callbacks.append(_Freezer())


def collect_all() -> None:
    """For when much has become garbage at once, and a pause does no harm."""
    gc.unfreeze()
    gc.collect()


class _Freezer:
    def __init__(self) -> None:
        self._thawed_at = time.monotonic()
        self._clean_size: int | None = None
        """The heap's size at the first freeze since the last thaw, when it had no garbage."""

    def __call__(self, phase: str, info: dict[str, int]) -> None:
        # After any lesser collection, a freeze would keep the older generations' garbage.
        if (phase, info["generation"]) != ("stop", 2) or len(gc.get_objects(2)) <= MOST_SURVIVORS:
            return
        size, now = sys.getallocatedblocks(), time.monotonic()
        self._clean_size = self._clean_size or size
        if size > 2 * self._clean_size and now >= self._thawed_at + THAW_SECONDS:
            self._thawed_at, self._clean_size = now, None
            gc.unfreeze()
        else:
            gc.freeze()
