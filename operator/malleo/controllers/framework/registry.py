"""Routes objects, plans and changes in the cluster to the reconcilers that they concern."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Protocol

from malleo.api.objects import Json
from malleo.controllers import metrics
from malleo.controllers.cache.cluster_cache import NameKey
from malleo.controllers.elasticjob.registry import Jobs
from malleo.controllers.feed import Feed
from malleo.controllers.framework.dependencies import Context
from malleo.controllers.framework.workqueue import Reconciler
from malleo.controllers.kinds.gpu_holders import Holders
from malleo.controllers.kinds.grace_limit import Reclaiming
from malleo.controllers.members import GangKey
from malleo.controllers.partitions.coordinator import Partition
from malleo.controllers.podgroup.registry import Gangs
from malleo.controllers.sharepod.registry import Shares
from malleo.kube.resources import Resource
from malleo.scheduling.cycle.blame import Unplannable
from malleo.scheduling.cycle.state import Plan
from malleo.scheduling.model.workload import Workload

ENROLMENT_SECONDS = 10
"""How long a slow admission webhook can hold up the first plan. Every pod is counted meanwhile."""

NEW_NUMBERS_SECONDS = 2
"""A new message with the old reason waits this long, so a burst costs each waiter one write."""

STEALING_SECONDS = 1
"""A wait for another partition's nodes is worth a write only if it lasts."""

HOLDER_REVIEW_SECONDS = 0.5
"""Only outsiders can leave a share with no holder, so not every event is worth a look."""


class Kind(Protocol):
    resource: Resource

    def take_in(self, obj: Json) -> Reconciler | None:
        """The object's reconciler, if this version tells it anything new."""

    def deleted(self, obj: Json) -> None: ...

    def find(self, workload_uid: str) -> Reconciler | None: ...

    def within(self, namespace: str | None) -> Iterable[Reconciler]: ...


class Workloads:
    def __init__(self, context: Context, partition: Partition | None) -> None:
        self.jobs = Jobs(context)
        self.gangs = Gangs(context)
        self.shares = Shares(context)
        self.kinds: tuple[Kind, ...] = self.jobs, self.shares, self.gangs
        self.feeds = {kind: Feed(context.kube, kind.resource) for kind in self.kinds}
        self._holders: Holders | None = None
        self._reclaiming = Reclaiming(context)
        self._context = context
        self._partition = partition
        if partition:
            partition.wake = self.wake

    def take_in(self, kind: Kind, obj: Json, exists: bool = True) -> Reconciler | None:
        """One that cannot be read is tried again with its next version."""
        try:
            reconciler = self._route(kind, obj, exists)
        except Exception as error:
            kind.deleted(obj)
            self._context.aside.note(kind.resource, obj, error if exists else None)
            return None
        self._context.aside.note(kind.resource, obj, None)
        return reconciler

    def blame(self, error: Unplannable) -> None:
        reconciler = self._find(error.workload)  # another partition's has none
        uid, generation = (
            (reconciler.uid, reconciler.generation) if reconciler else (error.workload.uid, 0)
        )
        self._context.aside.planner_faults[uid] = generation, error.__cause__ or error

    def _route(self, kind: Kind, obj: Json, exists: bool) -> Reconciler | None:
        meta, partition = obj["metadata"], self._partition
        exists = exists and "deletionTimestamp" not in meta
        if partition and (moved := partition.note(kind.resource, obj, exists)):
            self.gangs.members_changed(moved[0])
            for reconciler in filter(None, (self.take_in(self.shares, each) for each in moved[1])):
                reconciler.wake()
        if not exists or (partition and not partition.routing.serves(kind.resource, obj)):
            kind.deleted(obj)
            return None
        return kind.take_in(obj)

    def observe(self) -> None:
        metrics.observe(self._context.ledger, self.jobs.phases())
        outage = self._context.mirror.node_loss.has_outage
        metrics.observe_trouble(self._context.aside.counts(), outage)

    def close(self) -> None:
        for reconciler in (each for kind in self.kinds for each in kind.within(None)):
            reconciler.close()

    async def load(self) -> None:
        """Takes in the workloads that exist, before the first plan. Kopf gets all later events."""
        mirror = self._context.mirror
        for feed in self.feeds.values():
            self._context.spawn(feed.watch.run())
        for feed in self.feeds.values():
            await feed.watch.synced.wait()
        for kind, feed in self.feeds.items():
            for event in feed.drain():
                self.take_in(kind, event["object"], event["type"] != "DELETED")
        # Only now, or a member could be told that its group does not exist.
        mirror.job_pods.changed = self._job_pods_changed
        mirror.members.changed = self._members_changed
        mirror.shared_pods.changed = self.shares.pods_changed
        mirror.placeholders.changed = self._placeholders_changed
        mirror.namesakes.services.changed = self.jobs.namesakes_changed
        mirror.namesakes.pods.changed = self.jobs.namesakes_changed
        mirror.terminating.slow.changed = lambda namespace: self._reclaiming.wake()
        self._reclaiming.wake()
        mirror.node_troubled = self._node_troubled
        mirror.setting_changed = self._setting_changed
        mirror.quota_changed = self._quota_changed
        for key in mirror.members:
            self._members_changed(key)
        self._holders = Holders(self._context, self._find)
        mirror.holders.changed = self._holders.observe
        for node in mirror.holders:
            self._holders.observe(node)
        everyone = [reconciler for kind in self.kinds for reconciler in kind.within(None)]
        for reconciler in everyone:
            reconciler.wake()
        with suppress(TimeoutError):
            async with asyncio.timeout(ENROLMENT_SECONDS):
                for reconciler in everyone:
                    await reconciler.enrolled.wait()

    def ledger_changed(self) -> None:
        if self._holders:
            self._holders.ledger_changed(HOLDER_REVIEW_SECONDS)
        if self._partition:
            self._partition.ledger_changed()

    def planned(self, plan: Plan) -> None:
        if self._partition:
            self._partition.planned(plan)
        if self._holders:
            self._holders.ledger_changed()
        for workload in plan.changed:
            self.wake(workload, STEALING_SECONDS if workload.tentative else 0)
        for workload, before in plan.waits.items():
            same = before and workload.wait and before.reason is workload.wait.reason
            self.wake(workload, NEW_NUMBERS_SECONDS if same or workload.tentative else 0)
        for victim, newcomer in plan.evictions:
            metrics.EVICTIONS.inc()
            if reconciler := self._find(newcomer):
                reconciler.record_event("Preempting", f"evicting {victim.name} to make room")

    def _job_pods_changed(self, key: NameKey) -> None:
        self.jobs.pods_changed(key)
        if self._partition:
            self._partition.job_changed(key)

    def _members_changed(self, key: GangKey) -> None:
        self.gangs.members_changed(key)
        if self._partition:
            self._partition.gang_changed(key)

    def _setting_changed(self, namespace: str | None) -> None:
        if self._partition and namespace:
            self._partition.namespace_changed(namespace)
        for kind in self.kinds:
            for reconciler in kind.within(namespace):
                reconciler.setting_changed()

    def _node_troubled(self, name: str) -> None:
        if self._partition:
            self._partition.node_changed(name)
        account = self._context.ledger.cluster.accounts.get(name)
        for owner in {seat.owner for seat in account.seats} if account else ():
            if owner and (reconciler := self.jobs.find(owner)):
                reconciler.wake()

    def _placeholders_changed(self, key: NameKey) -> None:
        if reconciler := self.jobs.find(key[1]) or self.gangs.owning(key):
            reconciler.wake()

    def _quota_changed(self, namespace: str) -> None:
        """A gang that lacks members has asked the planner for nothing, so no plan would wake it."""
        for gang in self.gangs.within(namespace):
            gang.wake(NEW_NUMBERS_SECONDS)

    def wake(self, workload: Workload, delay: float = 0) -> None:
        if reconciler := self._find(workload):
            reconciler.wake(delay)

    def _find(self, workload: Workload) -> Reconciler | None:
        return next(filter(None, (kind.find(workload.uid) for kind in self.kinds)), None)
