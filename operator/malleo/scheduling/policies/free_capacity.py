"""A rough count of the free capacity, for a policy to divide. Placement has the last word."""

from collections.abc import Hashable

from malleo.scheduling.model.podsets import PodSet
from malleo.scheduling.placement.placer import Placer


class FreeCapacity:
    def __init__(self, placer: Placer) -> None:
        self._placer = placer
        self._queues = placer.cluster.queues
        self.reset()

    def reset(self) -> None:
        self._used = dict(self._queues.root.used)
        self._pods_left: dict[Hashable, int] = {}

    def take(self, pod_set: PodSet, count: int) -> bool:
        template = pod_set.template
        if (left := self._pods_left.get(template.fit_key)) is None:
            left = self._placer.free_count(pod_set)
        if count > left:
            return False
        used = {r: self._used.get(r, 0) + count * n for r, n in template.pod.requests.items()}
        if any(amount > self._queues.capacity[resource] for resource, amount in used.items()):
            return False
        self._used |= used
        self._pods_left[template.fit_key] = left - count
        return True
