"""Cuts short the grace period of a borrower's pod, once a Queue's guarantee has waited too long."""

import time

from malleo.controllers.cache.terminating import SlowPod
from malleo.controllers.framework.dependencies import Dependencies
from malleo.controllers.framework.step import POLL_SECONDS
from malleo.controllers.framework.workqueue import Reconciler
from malleo.kube.batches import in_batches
from malleo.kube.resources import PODS


class GraceLimit(Reconciler):
    def __init__(self, deps: Dependencies) -> None:
        super().__init__(deps.queue, "grace periods")
        self._deps = deps
        deps.cache.subscriptions.follow(deps.cache.pods.terminating.slow, lambda _: self.wake())

    async def _reconcile(self) -> None:
        ledger, slow, now = self._deps.ledger, self._deps.cache.pods.terminating.slow, time.time()
        overdue = {}
        for namespace in slow:
            for uid, pod in slow.of(namespace).items():
                if allocation := ledger.allocation_of(uid):
                    self.wake_at(pod.due if pod.due > now else now + POLL_SECONDS)
                    if pod.due <= now:
                        overdue[allocation] = namespace, uid, pod
        needed = self._deps.planner.needed_for_guarantees(overdue)
        await in_batches(self._kill(*overdue[each], w.name) for each, w in needed.items())

    async def _kill(self, namespace: str, uid: str, pod: SlowPod, beneficiary: str) -> None:
        # With a grace period of 0, the pod would vanish while its processes still ran.
        await self._deps.kube.delete(PODS, namespace, pod.name, uid, gracePeriodSeconds=1)
        limit = self._deps.options.disruption.reclaim_grace_seconds
        message = f"it has had {limit:g} s to stop, and {beneficiary} is guaranteed its room"
        about = PODS.reference(namespace, pod.name, uid)
        self._deps.events.record(about, "GraceCutShort", message, warning=True)
