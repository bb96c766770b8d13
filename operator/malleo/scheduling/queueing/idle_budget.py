"""Limits how much capacity reservations may keep idle, in seconds of the whole cluster."""

import math
from typing import NamedTuple

MOST_SAVED = 100_000
"""About a day. Draining the cluster for one wide job can take as long as its longest job runs."""


class IdleBudget(NamedTuple):
    balance: float = MOST_SAVED
    rate: float = 0
    since: float = 0
    held: float = 0
    """The fraction of the cluster that is kept idle while other work could use it."""

    @property
    def solvent_at(self) -> float:
        """From when a new reservation may be made. A deficit never cancels one that exists."""
        if self.balance >= 0:
            return -math.inf
        return self.since - self.balance / self.rate if self.rate > 0 else math.inf

    def advanced(self, now: float) -> "IdleBudget":
        balance = min(MOST_SAVED, self.balance + self.rate * max(0, now - self.since))
        if self.balance < 0 and self.solvent_at <= now:  # rounding must not leave a deficit
            balance = max(0, balance)
        return IdleBudget(balance, self.rate, now, self.held)

    def holding(self, held: float, idle: float, allowance: float) -> "IdleBudget":
        """Idle capacity that nobody wants adds to the budget, so light load allows more holding."""
        return IdleBudget(self.balance, allowance + max(0, idle - held) - held, self.since, held)
