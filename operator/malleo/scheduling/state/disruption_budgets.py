"""PodDisruptionBudgets."""

from collections.abc import Iterable
from dataclasses import dataclass

from malleo.scheduling.model.selectors import Selector
from malleo.scheduling.state.cluster import Allocation


@dataclass(frozen=True, slots=True)
class Budget:
    namespace: str
    name: str
    selector: Selector
    allowed: int

    def forbids(self, evicted: Iterable[Allocation], leaving: Iterable[Allocation]) -> bool:
        """Pods that are leaving count too, since the budget's status may not know of them yet."""
        count = self._count(evicted)
        return count > 0 and count + self._count(leaving) > self.allowed

    def _count(self, seats: Iterable[Allocation]) -> int:
        pods = (seat.footprint for seat in seats if seat.pod is not None)
        return sum(p.namespace == self.namespace and self.selector.matches(p.labels) for p in pods)
