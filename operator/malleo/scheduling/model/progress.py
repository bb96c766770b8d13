"""How far a running workload has come, and what its rescales have cost."""

from dataclasses import dataclass

SCALING = 0.8
"""No job's speed-up curve is known. Twice the workers are taken to be 1.74 times as fast."""
OVERRUN = 0.5
"""A job that has outlived its estimate is expected to run for this much of its age again."""
LEAST_UNKNOWN_SECONDS = 300


def pace(size: int, minimum: int) -> float:
    return float((size / minimum) ** SCALING)


@dataclass(slots=True)
class Progress:
    started_at: float | None = None
    rescale_seconds: float | None = None
    """What a rescale takes, as measured."""
    _work: float = 0
    _pace: float = 1
    _since: float = 0

    def start(self, now: float) -> None:
        self.started_at = self._since = now

    def change_pace(self, now: float, new: float) -> None:
        if self.started_at is None:
            self.start(now)
        self._work, self._since, self._pace = self.work(now), now, new

    def age(self, now: float) -> float:
        return 0 if self.started_at is None else now - self.started_at

    def work(self, now: float) -> float:
        """In seconds at the minimum size, as estimates are."""
        if self.started_at is None:
            return 0
        return self._work + max(0, now - self._since) * self._pace

    def left_of(self, estimate: float, now: float) -> float:
        """Seconds at the present size. Negative once the estimate is overrun."""
        return (estimate - self.work(now)) / self._pace

    def remaining(self, estimate: float | None, now: float) -> float:
        if estimate is None:
            return max(self.age(now), LEAST_UNKNOWN_SECONDS)
        left = self.left_of(estimate, now)
        return left if left >= 0 else OVERRUN * self.age(now)
