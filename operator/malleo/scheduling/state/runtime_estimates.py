"""Run times, learned from the workloads that have ended. A restart of the operator forgets them."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable

from malleo.scheduling.model.podsets import WorkloadSpec

MOST_KEYS = 10_000


def keys_of(spec: WorkloadSpec) -> tuple[Hashable, ...]:
    """From the closest match to the loosest: similar work, the same submitter, anyone."""
    similar = spec.submitter, spec.minimum, spec.maximum, spec.scalable.template.fit_key
    return similar, spec.submitter, None


class RuntimeEstimates:
    def __init__(self) -> None:
        self._last_two: OrderedDict[Hashable, tuple[float, float]] = OrderedDict()

    def record(self, keys: Iterable[Hashable], seconds: float) -> None:
        for key in keys:
            latest, _ = self._last_two.pop(key, (0, 0))
            self._last_two[key] = seconds, latest
        while len(self._last_two) > MOST_KEYS:
            self._last_two.popitem(last=False)

    def estimate(self, spec: WorkloadSpec) -> float | None:
        """The owner's estimate, or else the longer of the last two runs that match best."""
        if spec.estimate is not None:
            return spec.estimate
        return next((max(runs) for key in keys_of(spec) if (runs := self._last_two.get(key))), None)
