"""Run times, learned from the jobs that have ended. A restart forgets them."""

from collections import OrderedDict
from collections.abc import Hashable

from malleo.scheduling.model.workload import WorkloadSpec

MOST_KEYS = 10_000


class RuntimeEstimates:
    def __init__(self) -> None:
        self._last_two: OrderedDict[Hashable, tuple[float, float]] = OrderedDict()

    def record(self, demand: WorkloadSpec, seconds: float) -> None:
        for key in _keys(demand):
            latest, _ = self._last_two.pop(key, (0, 0))
            self._last_two[key] = seconds, latest
        while len(self._last_two) > MOST_KEYS:
            self._last_two.popitem(last=False)

    def estimate(self, demand: WorkloadSpec) -> float | None:
        """Its owner's, else the longer of the last two runs that were most like it."""
        if demand.estimate is not None:
            return demand.estimate
        for key in _keys(demand):
            if runs := self._last_two.get(key):
                return max(runs)
        return None


def _keys(demand: WorkloadSpec) -> tuple[Hashable, ...]:
    alike = demand.submitter, demand.minimum, demand.maximum, demand.worker.kind
    return alike, demand.submitter, None
