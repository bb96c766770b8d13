"""The reconcilers of all gangs, and the routes that lead to them."""

from collections.abc import Iterable

from malleo.api.objects import Json
from malleo.controllers.cache.cluster_cache import NameKey
from malleo.controllers.framework.dependencies import Context
from malleo.controllers.kinds.podgroup.adapter import GangReconciler
from malleo.controllers.members import GangKey
from malleo.kube.resources import POD_GROUPS


class Gangs:
    resource = POD_GROUPS

    def __init__(self, context: Context) -> None:
        self._context = context
        self._by_key: dict[GangKey, GangReconciler] = {}
        self._by_uid: dict[str, GangReconciler] = {}

    def take_in(self, obj: Json) -> GangReconciler | None:
        reconciler = self.of(GangKey(obj["metadata"]["namespace"], obj["metadata"]["name"]))
        return reconciler if reconciler.update(obj) else None

    def deleted(self, obj: Json) -> None:
        meta = obj["metadata"]
        reconciler = self._by_key.get(GangKey(meta["namespace"], meta["name"]))
        if reconciler and reconciler.writer and reconciler.writer.uid == meta["uid"]:
            reconciler.remove_group()

    def find(self, workload_uid: str) -> GangReconciler | None:
        return self._by_uid.get(workload_uid.partition("/")[0])

    def owning(self, key: NameKey) -> GangReconciler | None:
        """By its PodGroup's namespace and UID."""
        return next((g for g in self.within(key[0]) if g.writer and g.writer.uid == key[1]), None)

    def within(self, namespace: str | None) -> Iterable[GangReconciler]:
        return (each for key, each in self._by_key.items() if namespace in (None, key.namespace))

    def members_changed(self, key: GangKey) -> None:
        if key in self._by_key or self._context.serves(key):
            self.of(key).wake()

    def of(self, key: GangKey) -> GangReconciler:
        if key not in self._by_key:
            reconciler = GangReconciler(self._context, key, self._retire)
            self._by_key[key] = self._by_uid[reconciler.uid] = reconciler
        return self._by_key[key]

    def _retire(self, key: GangKey) -> None:
        reconciler = self._by_key.pop(key)
        del self._by_uid[reconciler.uid]
        reconciler.close()
