"""Keeps Python's garbage collector from holding up the event loop.

A collection stops every task for as long as it takes to walk its objects, which is seconds for the
ledger of a large cluster. So the objects that survive a slow collection are frozen, which leaves
them out of later collections. Reference counting still frees a frozen object, unless that object is
part of a cycle. In case such cycles pile up, everything is thawed once the heap has doubled.
"""

import gc
import sys
import time

THRESHOLD = 10_000
"""A burst makes many objects, and almost no cycles."""
LONGEST_SECONDS = 0.02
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
        self._began = 0.0
        self._thawed_at = time.monotonic()
        self._is_thawed = True
        self._clean_size = 0
        """The heap's size after the last slow collection that walked all objects."""

    def __call__(self, phase: str, info: dict[str, int]) -> None:
        if phase == "start":
            self._began = time.thread_time()
            return
        if time.thread_time() <= self._began + LONGEST_SECONDS:
            return
        size, now = sys.getallocatedblocks(), time.monotonic()
        if self._is_thawed:
            if info["generation"] == 2:
                self._clean_size, self._is_thawed = size, False
                gc.freeze()
        elif size > 2 * self._clean_size and now >= self._thawed_at + THAW_SECONDS:
            self._thawed_at, self._is_thawed = now, True
            gc.unfreeze()
        else:
            gc.freeze()
