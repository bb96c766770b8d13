"""Changes that can be taken back."""

from collections.abc import Callable
from typing import Any, Self


class UndoLog:
    """How to reverse each change since the outermost open transaction began."""

    def __init__(self) -> None:
        self.steps: list[tuple[Callable[..., object], tuple[Any, ...]]] = []
        self.depth = 0
        self.trials = 0

    def record(self, undo: Callable[..., object], *arguments: Any) -> None:
        """`undo` must not record anything itself."""
        if self.depth:
            self.steps.append((undo, arguments))


class Transaction:
    """Rolls back every recorded change at the end of its block, unless it was committed.

    Transactions nest. What an inner one commits is still rolled back with the outer one. A trial
    is a transaction that never commits, so subscribers may ignore its changes.
    """

    __slots__ = ("_log", "_start", "_trial")

    def __init__(self, log: UndoLog, trial: bool = False) -> None:
        self._log = log
        self._trial = trial
        self._start = len(log.steps)

    def __enter__(self) -> Self:
        self._log.depth += 1
        self._log.trials += self._trial
        return self

    def __exit__(self, *_: object) -> None:
        log = self._log
        while len(log.steps) > self._start:
            undo, arguments = log.steps.pop()
            undo(*arguments)
        log.depth -= 1
        log.trials -= self._trial
        if not log.depth:
            log.steps.clear()

    def commit(self) -> None:
        assert not self._trial
        self._start = len(self._log.steps)
