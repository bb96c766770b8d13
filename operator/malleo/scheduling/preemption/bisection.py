"""Searches over trials that mostly succeed from some point on.

With pod affinity, more capacity can make a trial fail. The answer is still one that succeeded.
"""

from collections.abc import Callable, Sequence


def last_working(options: Sequence[int], works: Callable[[int], bool]) -> int:
    """The last option that works, given that the first does."""
    low, high = 0, len(options) - 1
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if works(options[middle]) else (low, middle - 1)
    return options[low]


def first_count(most: int, works: Callable[[int], bool]) -> int | None:
    """The least count from 1 to `most` that works. Small counts cost less, so they go first."""
    failed, count = 0, 1
    while failed < most:
        if works(count):
            return last_working(range(count, failed, -1), works)
        failed, count = count, min(most, 2 * count)
    return None
