"""The reconcilers of all ElasticJobs, and the routes that lead to them."""

from collections import Counter
from collections.abc import Iterable

from malleo.api.jobstatus import Phase
from malleo.api.objects import Json
from malleo.controllers.cache.cluster_cache import NameKey
from malleo.controllers.framework.dependencies import Context
from malleo.controllers.kinds.elasticjob.adapter import JobReconciler
from malleo.kube.resources import ELASTIC_JOBS


class Jobs:
    resource = ELASTIC_JOBS

    def __init__(self, context: Context) -> None:
        self._context = context
        self._by_uid: dict[str, JobReconciler] = {}
        self._by_name: dict[NameKey, JobReconciler] = {}
        self._by_stem: dict[NameKey, JobReconciler] = {}

    def take_in(self, obj: Json) -> JobReconciler | None:
        meta = obj["metadata"]
        if known := self._by_uid.get(meta["uid"]):
            return known if known.update(obj) else None
        if namesake := self._by_name.get(key := (meta["namespace"], meta["name"])):
            self._forget(namesake.job.uid)
        reconciler = JobReconciler(self._context, obj, self._forget)
        self._by_uid[meta["uid"]] = self._by_name[key] = reconciler
        self._by_stem[meta["namespace"], reconciler.job.stem] = reconciler
        return reconciler

    def deleted(self, obj: Json) -> None:
        self._forget(obj["metadata"]["uid"])

    def find(self, workload_uid: str) -> JobReconciler | None:
        return self._by_uid.get(workload_uid)

    def within(self, namespace: str | None) -> Iterable[JobReconciler]:
        return (each for key, each in self._by_name.items() if namespace in (None, key[0]))

    def pods_changed(self, key: NameKey) -> None:
        if reconciler := self._by_name.get(key):
            reconciler.wake()

    def namesakes_changed(self, key: NameKey) -> None:
        reconciler = self._by_stem.get(key)
        if reconciler and reconciler.status.phase is Phase.PENDING:
            reconciler.wake()

    def phases(self) -> Counter[str]:
        return Counter(reconciler.status.phase.value for reconciler in self._by_uid.values())

    def _forget(self, uid: str) -> None:
        """The garbage collector removes what the job owned."""
        if reconciler := self._by_uid.pop(uid, None):
            del self._by_name[reconciler.job.namespace, reconciler.job.name]
            self._by_stem.pop((reconciler.job.namespace, reconciler.job.stem), None)
            reconciler.close()
