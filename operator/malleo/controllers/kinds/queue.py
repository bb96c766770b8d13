"""Keeps the statuses of Queues current, at most once a second and in the background."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from malleo.api.objects import Json
from malleo.api.quantity import quantity
from malleo.api.queue import QueueStatus
from malleo.controllers.framework.dependencies import Dependencies
from malleo.controllers.framework.set_aside import Activity
from malleo.controllers.framework.status_writer import StatusWriter
from malleo.controllers.framework.workqueue import Reconciler
from malleo.kube.batches import in_slices
from malleo.kube.client import ApiError
from malleo.kube.lease import LeaseLost
from malleo.kube.resources import QUEUES
from malleo.scheduling.state import changes

PAUSE_SECONDS = 1


@dataclass
class _Report:
    writer: StatusWriter
    status: QueueStatus
    facts: object = None
    """All that the status was last made from, except for the dominant share."""


class QueueStatuses(Reconciler):
    def __init__(self, deps: Dependencies) -> None:
        super().__init__(deps.queue, "Queues")
        self._deps = deps
        self._reports: dict[str, _Report] = {}
        self._is_due = False
        deps.cache.subscriptions.follow(deps.cache.queues, self._changed)
        for kind in (
            *(changes.CapacityFreed, changes.PodsArrived),
            *(changes.WorkloadChanged, changes.WorkloadRemoved),
        ):
            deps.ledger.changes.subscribe(kind, self._changed)

    def _changed(self, _: object) -> None:
        if not self._is_due and (self._reports or self._deps.ledger.cluster.queues.defined):
            self._is_due = True
            self.wake(urgent=False)

    async def _reconcile(self) -> None:
        self._is_due = False
        self._rest(PAUSE_SECONDS)
        ledger, index = self._deps.ledger, self._deps.cache.queues
        own = (each for each in ledger.workloads.values() if not each.spec.external)
        counts = Counter((each.spec.queue, bool(each.size)) for each in own)
        guaranteed: Counter[str] = Counter()
        for queue in ledger.cluster.queues.defined.values():
            guaranteed.update(queue.guarantee)
        short = {r for r, total in guaranteed.items() if total > ledger.cluster.queues.capacity[r]}
        objects = {obj["metadata"]["uid"]: obj for name in index if (obj := index.get(name))}
        for uid in self._reports.keys() - objects.keys():
            del self._reports[uid]
            self._deps.set_aside.remove(uid, Activity.RECONCILING)
        async for uid, obj in in_slices(objects.items()):
            if not self._deps.set_aside.is_unreadable(uid):
                name = obj["metadata"]["name"]
                self._update(obj, counts[name, True], counts[name, False], short)

    def _update(self, obj: Json, admitted: int, waiting: int, overcommitted: set[str]) -> None:
        meta, queues = obj["metadata"], self._deps.ledger.cluster.queues
        if meta["uid"] not in self._reports:
            writer = StatusWriter(self._deps.kube, QUEUES, obj)
            self._reports[meta["uid"]] = _Report(writer, QueueStatus.read(obj))
        report, node = self._reports[meta["uid"]], queues[meta["name"]]
        used = {resource: amount for resource, amount in node.used.items() if amount}
        short = next((r for r in node.queue.guarantee if r in overcommitted), None)
        facts, status = (meta["generation"], used, admitted, waiting, short), report.status
        share, write = round(queues.dominant_share(used), 3), partial(self._store, report, obj)
        if report.writer.observe(obj) or facts != report.facts:
            report.facts, status.observed_generation = facts, meta["generation"]
            status.used = {resource: quantity(resource, n) for resource, n in used.items()}
            status.admitted, status.waiting = admitted, waiting
            message = f"the guarantees of all Queues add up to more {short} than the nodes have"
            reason, message = ("Overcommitted", message) if short else ("Covered", "")
            status.set_condition("GuaranteeCovered", not short, reason, message, datetime.now(UTC))
            self._deps.background.put(meta["uid"], write)
        elif share != status.dominant_share:  # A new node changes the share of every Queue.
            self._deps.background.put_throttled(meta["uid"], write)
        status.dominant_share = share

    async def _store(self, report: _Report, obj: Json) -> None:
        set_aside, uid = self._deps.set_aside, report.writer.uid
        try:
            await report.writer.store(report.status)
            set_aside.remove(uid, Activity.RECONCILING)
        except (ApiError, LeaseLost) as error:
            report.facts = None
            self.fail(error)
        except Exception as error:
            about = QUEUES.reference(None, obj["metadata"]["name"], uid)
            set_aside.add(QUEUES, about, error, Activity.RECONCILING)
