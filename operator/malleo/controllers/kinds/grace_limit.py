"""Cuts short the grace period of a borrower's pod, once a guarantee has waited long enough."""

import time

from malleo.controllers.cache.terminating import SlowPod
from malleo.controllers.framework.dependencies import Context
from malleo.controllers.framework.step import RECHECK_SECONDS
from malleo.controllers.framework.workqueue import Reconciler
from malleo.kube.batches import in_batches
from malleo.kube.resources import PODS
from malleo.scheduling.preemption.overdue import reclaimed


class Reclaiming(Reconciler):
    def __init__(self, context: Context) -> None:
        super().__init__(context, "borrowed room")

    async def _reconcile(self) -> None:
        ledger, slow, now = self._context.ledger, self._context.mirror.terminating.slow, time.time()
        overdue = {}
        for namespace in slow:
            for uid, pod in slow.of(namespace).items():
                if seat := ledger.allocation_of(uid):
                    self.wake(pod.due - now if pod.due > now else RECHECK_SECONDS)
                    if pod.due <= now:
                        overdue[seat] = namespace, uid, pod
        needed = reclaimed(ledger, overdue)
        await in_batches(self._kill(*overdue[seat], w.name) for seat, w in needed.items())

    async def _kill(self, namespace: str, uid: str, pod: SlowPod, waiter: str) -> None:
        # With a grace period of 0, the pod would vanish while its processes still ran.
        await self._context.kube.delete(PODS, namespace, pod.name, uid, gracePeriodSeconds=1)
        about = {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": pod.name}
        limit = self._context.disruption.reclaim_grace_seconds
        message = f"it has had {limit:g} s to stop, and {waiter} is guaranteed its room"
        self._context.events.record({**about, "uid": uid}, "GraceCutShort", message, warning=True)
