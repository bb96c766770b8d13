"""The reconcilers of all SharePods, and the routes that lead to them."""

from collections.abc import Iterable

from malleo.api.objects import Json
from malleo.controllers.cache.cluster_cache import NameKey
from malleo.controllers.framework.dependencies import Context
from malleo.controllers.kinds.sharepod.adapter import ShareReconciler
from malleo.kube.resources import SHARE_PODS


class Shares:
    resource = SHARE_PODS

    def __init__(self, context: Context) -> None:
        self._context = context
        self._by_name: dict[NameKey, ShareReconciler] = {}

    def take_in(self, obj: Json) -> ShareReconciler | None:
        meta = obj["metadata"]
        if known := self._by_name.get(key := (meta["namespace"], meta["name"])):
            if known.uid == meta["uid"]:
                return known if known.update(obj) else None
            known.close()
        self._by_name[key] = ShareReconciler(self._context, obj, self.deleted)
        return self._by_name[key]

    def deleted(self, obj: Json) -> None:
        """The garbage collector removes its pod."""
        key = obj["metadata"]["namespace"], obj["metadata"]["name"]
        if (known := self._by_name.get(key)) and known.uid == obj["metadata"]["uid"]:
            self._by_name.pop(key).close()

    def find(self, workload_uid: str) -> None:
        """Its gang has the entries in the ledger."""

    def within(self, namespace: str | None) -> Iterable[ShareReconciler]:
        return (each for key, each in self._by_name.items() if namespace in (None, key[0]))

    def pods_changed(self, key: NameKey) -> None:
        if reconciler := self._by_name.get(key):
            reconciler.pod_changed()
