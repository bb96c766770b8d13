"""Which controller serves a workload: by a hash of its name, or of its group's.

All work that counts in a Queue goes to the first partition, so that limits, guarantees and fair
shares are decided on one account.
"""

from malleo.api.objects import GROUP_LABEL, Json
from malleo.controllers.members import GangKey
from malleo.kube.resources import POD_GROUPS, SHARE_PODS, Resource
from malleo.scheduling.partitions.ownership import home_of
from malleo.scheduling.state.ledger import Ledger


def gang_of(resource: Resource, obj: Json) -> GangKey | None:
    meta = obj["metadata"]
    if resource is SHARE_PODS:
        if group := (meta.get("labels") or {}).get(GROUP_LABEL):
            return GangKey(meta["namespace"], group)
        return GangKey(meta["namespace"], meta["name"], meta["uid"])
    return GangKey(meta["namespace"], meta["name"]) if resource is POD_GROUPS else None


class Routing:
    def __init__(self, ledger: Ledger, partitions: int, own: frozenset[int]) -> None:
        self._ledger = ledger
        self._partitions = partitions
        self._own = own
        self._queued: set[GangKey] = set()
        self._bound: dict[str, bool] = {}
        """Whether each namespace was bound to a Queue, when work there was first routed."""

    def serves(self, resource: Resource, obj: Json) -> bool:
        if key := gang_of(resource, obj):
            return self.serves_gang(key)
        meta = obj["metadata"]
        return self._serves(meta["namespace"], meta["name"], "queue" in obj["spec"])

    def serves_gang(self, key: GangKey) -> bool:
        return self._serves(key.namespace, key.group, key in self._queued)

    def note(self, key: GangKey, names_queue: bool) -> bool:
        """Says whether the gang has thereby come to this controller, or left it."""
        before = self.serves_gang(key)
        (self._queued.add if names_queue else self._queued.discard)(key)
        return self.serves_gang(key) != before

    def is_outdated(self, namespace: str) -> bool:
        bound = namespace in self._ledger.bound_queues
        return self._bound.get(namespace, bound) != bound

    def _serves(self, namespace: str, name: str, names_queue: bool) -> bool:
        bound = self._bound.setdefault(namespace, namespace in self._ledger.bound_queues)
        partition = 0 if bound or names_queue else home_of(f"{namespace}/{name}", self._partitions)
        return partition in self._own
