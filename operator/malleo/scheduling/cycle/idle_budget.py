"""The guard's budget for idle room, in seconds of the whole cluster."""

import math

MOST_CREDIT = 100_000
"""About a day. Draining a cluster for one wide job can cost as much as its longest job takes."""


class IdleBudget:
    def __init__(self) -> None:
        self._balance: float = MOST_CREDIT
        self._rate = 0.0
        self._since = 0.0
        self.held = 0.0
        """The part of the cluster that is held idle while others could use it."""

    @property
    def solvent_at(self) -> float:
        """From when a new reservation may be made."""
        if self._balance >= 0:
            return -math.inf
        return self._since - self._balance / self._rate if self._rate > 0 else math.inf

    def advance(self, now: float) -> None:
        earned = self._rate * max(0, now - self._since)
        repaid = self.solvent_at <= now and self._balance < 0  # whatever the rounding says
        self._balance = min(MOST_CREDIT, max(0 if repaid else -math.inf, self._balance + earned))
        self._since = now

    def set_rate(self, allowance: float, idle: float) -> None:
        """Room that nobody wants earns credit, so the lighter the load, the more may be held."""
        self._rate = allowance + max(0, idle - self.held) - self.held
