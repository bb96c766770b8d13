"""Keeps a reconciler for each workload that this controller serves."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress

from malleo.api.objects import Json
from malleo.controllers.cache.indexes import WorkloadKey
from malleo.controllers.framework.adapter import JobAdapter
from malleo.controllers.framework.dependencies import Dependencies
from malleo.controllers.framework.reconciler import WorkloadReconciler
from malleo.kube.batches import in_slices

SUBMISSION_SECONDS, SECONDS_PER_WORKLOAD = 10, 0.003
"""How long a slow admission webhook can hold up the first plan. Every pod is counted meanwhile."""


class Router:
    """Says which workloads are this controller's. With one partition, all are."""

    def serves(self, key: WorkloadKey) -> bool:
        return True

    def note(self, key: WorkloadKey, obj: Json, exists: bool) -> Iterable[tuple[WorkloadKey, Json]]:
        """Takes in an object, and returns the other objects that have moved with it."""
        return ()


class Registry:
    def __init__(
        self, deps: Dependencies, kinds: Sequence[type[JobAdapter]], router: Router
    ) -> None:
        self.reconcilers: dict[WorkloadKey, WorkloadReconciler] = {}
        self._by_uid: dict[str, WorkloadReconciler] = {}
        self._deps = deps
        self._kinds = {kind.resource.kind: kind for kind in kinds}
        self._router = router
        self._is_open = False

    def find(self, workload_uid: str | None) -> WorkloadReconciler | None:
        return self._by_uid.get(workload_uid or "")

    def take_in(self, kind: type[JobAdapter], obj: Json, exists: bool) -> WorkloadReconciler | None:
        """Returns the object's reconciler if this version of the object calls for a pass."""
        meta = obj["metadata"]
        key = WorkloadKey(kind.resource.kind, meta["namespace"], meta["name"])
        exists, reconciler, failure = exists and "deletionTimestamp" not in meta, None, None
        try:
            for other, moved in self._router.note(key, obj, exists):
                if (each := self.take_in(self._kinds[other.kind], moved, True)) and self._is_open:
                    each.wake()
            reconciler = self._route(key, obj, exists)
        except Exception as error:  # The object's next version gets another try.
            failure = error if exists else None
            self._remove(key)
        self._deps.set_aside.note_reading(kind.resource, obj, failure)
        self._ensure_for_pods(key)
        return reconciler

    async def open(self) -> None:
        """Call this once all existing objects are taken in. It returns when a plan can be made."""
        cache, groups = self._deps.cache, self._deps.groups
        # Any earlier, a pod could be told that its group does not exist.
        self._is_open = True
        cache.subscriptions.follow(cache.pods.views, self._ensure_for_pods)
        cache.subscriptions.follow(groups.applicants, self._ensure_for_pods)
        cache.subscriptions.follow(cache.nodes.health, self._wake_users_of)
        async for key in in_slices(list(cache.pods.views)):
            self._ensure_for_pods(key)
        everyone = list(self.reconcilers.values())
        for reconciler in everyone:
            reconciler.wake(urgent=False)
        with suppress(TimeoutError):
            async with asyncio.timeout(SUBMISSION_SECONDS + SECONDS_PER_WORKLOAD * len(everyone)):
                for reconciler in everyone:
                    await reconciler.submitted.wait()

    def close(self) -> None:
        """For a controller that has stopped, and whose ledger is thrown away."""
        for reconciler in self.reconcilers.values():
            reconciler.adapter.release()

    def _route(self, key: WorkloadKey, obj: Json, exists: bool) -> WorkloadReconciler | None:
        known, serves = self.reconcilers.get(key), self._router.serves(key)
        is_known = known is not None and known.object_uid == obj["metadata"]["uid"]
        if known and is_known and exists and serves:
            return known if known.update(obj) else None
        if exists or is_known or not serves:
            self._remove(key, deleted=not (is_known and exists))
        return self._add(key, obj) if exists and serves else None

    def _ensure_for_pods(self, key: WorkloadKey) -> None:
        """Pods can form a workload that has no object, or whose object is yet to come."""
        if key in self.reconcilers or self._kinds[key.kind].owns_pods or not self._is_open:
            return
        has_members = self._deps.cache.pods.views.of(key) or self._deps.groups.applicants.of(key)
        if has_members and self._router.serves(key):
            self._add(key, None).wake()

    def _wake_users_of(self, node: str) -> None:
        account = self._deps.ledger.cluster.accounts.get(node)
        for owner in {allocation.owner for allocation in account.allocations} if account else ():
            if reconciler := self.find(owner):
                reconciler.wake()

    def _add(self, key: WorkloadKey, obj: Json | None) -> WorkloadReconciler:
        reconciler = WorkloadReconciler(self._deps, self._kinds[key.kind], key, obj, self._remove)
        self.reconcilers[key] = self._by_uid[reconciler.uid] = reconciler
        return reconciler

    def _remove(self, key: WorkloadKey, deleted: bool = False) -> None:
        if reconciler := self.reconcilers.pop(key, None):
            del self._by_uid[reconciler.uid]
            reconciler.close(deleted)
