"""Which controller serves a workload: by a hash of its name, or of its group's name.

All work that counts in a Queue goes to the first partition, so that limits, guarantees and fair
shares are decided on one account.
"""

from collections.abc import Iterable, Sequence

from malleo.api.objects import Json
from malleo.controllers.cache.indexes import Index, WorkloadKey
from malleo.controllers.framework.adapter import JobAdapter
from malleo.controllers.framework.dependencies import Dependencies
from malleo.controllers.framework.registry import Router
from malleo.scheduling.partitions.ownership import home_of


class Routing(Router):
    def __init__(
        self, deps: Dependencies, kinds: Sequence[type[JobAdapter]], own: frozenset[int]
    ) -> None:
        self.kinds = {kind.resource.kind: kind for kind in kinds}
        self.objects = Index[WorkloadKey, Json](deps.cache.subscriptions)
        """The workloads of every partition, as they came."""
        self._grouped = Index[WorkloadKey, WorkloadKey](deps.cache.subscriptions)
        """The keys of the objects that a group admits, by the group's key."""
        self._deps = deps
        self._ledger = deps.ledger
        self._partitions = deps.options.partitions
        self._own = own
        self._bound: dict[str, bool] = {}
        """Whether each namespace was bound to a Queue when work there was first routed."""

    def object_of(self, key: WorkloadKey) -> Json | None:
        return next(iter(self.objects.of(key).values()), None)

    def group_of(self, key: WorkloadKey) -> WorkloadKey | None:
        return next(
            (group for uid in self.objects.of(key) for group in self._grouped.keys_of(uid)), None
        )

    def serves(self, key: WorkloadKey) -> bool:
        key = self.group_of(key) or key
        obj, namespace = self.object_of(key), key.namespace
        bound = self._bound.setdefault(namespace, namespace in self._ledger.bound_queues)
        in_queue = bound or self.kinds[key.kind].names_queue(self._deps, key, obj)
        partition = 0 if in_queue else home_of(f"{namespace}/{key.name}", self._partitions)
        return partition in self._own

    def note(self, key: WorkloadKey, obj: Json, exists: bool) -> Iterable[tuple[WorkloadKey, Json]]:
        uid, served = obj["metadata"]["uid"], self.serves(key)
        if exists and (group := self.kinds[key.kind].group_of(obj)):
            self._grouped.put(uid, key, group)
        else:
            self._grouped.remove(uid)
        if exists:
            self.objects.put(uid, obj, key)
        else:
            self.objects.remove(uid)
        moved = self._grouped.of(key).values() if self.serves(key) != served else ()
        return [(each, found) for each in moved if (found := self.object_of(each))]

    def is_outdated(self, namespace: str) -> bool:
        """Whether all the namespace's work would now go to other controllers than before."""
        bound = namespace in self._ledger.bound_queues
        return self._bound.get(namespace, bound) != bound
