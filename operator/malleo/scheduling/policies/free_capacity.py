"""A rough count of the free room, for a policy to divide. Placement has the last word."""

from collections.abc import Hashable

from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.placement.node_index import room_for
from malleo.scheduling.state.cluster import Cluster


class FreeCapacity:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.reset()

    def reset(self) -> None:
        self._taken = dict(self._cluster.used)
        self._left: dict[Hashable, int] = {}

    def take(self, shape: PodTemplateInfo, count: int) -> bool:
        if (left := self._left.get(shape.kind)) is None:
            left = room_for(self._cluster, shape).total
        if count > left:
            return False
        capacity, requests = self._cluster.queues.capacity, shape.footprint.requests
        taken = {name: self._taken.get(name, 0) + count * n for name, n in requests.items()}
        if any(amount > capacity[name] for name, amount in taken.items()):
            return False
        self._taken |= taken
        self._left[shape.kind] = left - count
        return True
