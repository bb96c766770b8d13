"""PodDisruptionBudgets."""

from collections.abc import Iterable
from dataclasses import dataclass

from malleo.scheduling.model.nodes import Allocation
from malleo.scheduling.model.selectors import Selector


@dataclass(frozen=True, slots=True)
class DisruptionBudget:
    namespace: str
    name: str
    selector: Selector
    allowed: int

    def forbids(self, evicted: Iterable[Allocation], leaving: Iterable[Allocation]) -> bool:
        """Pods that are leaving count too, since the budget's status may not know of them yet."""
        count = self._count(evicted)
        return count > 0 and count + self._count(leaving) > self.allowed

    def _count(self, allocations: Iterable[Allocation]) -> int:
        pods = (each.info for each in allocations if each.pod_uid is not None)
        return sum(p.namespace == self.namespace and self.selector.matches(p.labels) for p in pods)
