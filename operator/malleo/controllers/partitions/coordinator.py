"""All that a controller does only when there are several. One task reviews, and never waits.

Others' workloads are kept as they came. They are sketched for the planner only while some work
here wants room that it has not got.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from malleo.api.objects import Json
from malleo.controllers import metrics
from malleo.controllers.cache.cluster_cache import NameKey
from malleo.controllers.framework.dependencies import Context
from malleo.controllers.framework.step import LEAVING_SECONDS
from malleo.controllers.members import GangKey
from malleo.controllers.partitions import sketches
from malleo.controllers.partitions.leases import Records
from malleo.controllers.partitions.routing import Routing, gang_of
from malleo.kube.resources import ELASTIC_JOBS, POD_GROUPS, Resource
from malleo.scheduling.cycle.state import Plan
from malleo.scheduling.model.workload import Workload
from malleo.scheduling.partitions.remote_workloads import (
    PreemptionRequest,
    RemoteWorkload,
    RemoteWorkloads,
    heed,
)
from malleo.scheduling.partitions.stealing import NodeStealing

log = logging.getLogger(__name__)

SKETCH_SECONDS = 0.25
CATCH_UP_SECONDS = 0.1


class Partition:
    def __init__(
        self, context: Context, count: int, own: frozenset[int], restart: Callable[[], None]
    ) -> None:
        self.wake: Callable[[Workload], None] = lambda workload: None
        self.routing = Routing(context.ledger, count, own)
        self.territory = NodeStealing(context.ledger, count, own)
        self._due = asyncio.Event()
        self.records = Records(context, self.territory, count, self._due.set, self._pleaded)
        self._context = context
        self._restart = restart
        self._shadows = RemoteWorkloads(context.ledger, self.territory)
        self._jobs: dict[NameKey, Json] = {}
        self._gangs: dict[GangKey, Json] = {}
        self._grouped: dict[GangKey, dict[str, Json]] = {}
        """The SharePods of each group, which move with it."""
        self._group_of: dict[str, GangKey] = {}
        self._stale_jobs: set[NameKey] = set()
        self._stale_gangs: set[GangKey] = set()
        self._sketched_at = 0.0

    def note(
        self, resource: Resource, obj: Json, exists: bool
    ) -> tuple[GangKey, list[Json]] | None:
        """Returns a gang that has thereby changed controllers, with its SharePods."""
        meta = obj["metadata"]
        if former := self._group_of.pop(meta["uid"], None):  # a deletion may come without labels
            del self._grouped[former][meta["uid"]]
            if not self._grouped[former]:
                del self._grouped[former]
        if (key := gang_of(resource, obj)) is None:
            self._note_job(obj, exists and not self.routing.serves(ELASTIC_JOBS, obj))
            return None
        if resource is not POD_GROUPS and not key.lone_pod:
            if exists:
                self._grouped.setdefault(key, {})[meta["uid"]] = obj
                self._group_of[meta["uid"]] = key
            return None
        if exists:
            self._gangs[key] = obj
        elif self._gangs.get(key, obj)["metadata"]["uid"] == meta["uid"]:
            self._gangs.pop(key, None)
        moved = self.routing.note(key, key in self._gangs and "queue" in self._gangs[key]["spec"])
        if moved:
            self._shadows.set(key.uid, None)
        self.gang_changed(key)
        return (key, list(self._grouped.get(key, {}).values())) if moved else None

    def job_changed(self, key: NameKey) -> None:
        if key in self._jobs:
            self._stale_jobs.add(key)
            self.ledger_changed()

    def gang_changed(self, key: GangKey) -> None:
        if self.routing.serves_gang(key):
            return
        if self._context.mirror.members.of(key):
            self._stale_gangs.add(key)
        else:
            self._stale_gangs.discard(key)
            self._shadows.set(key.uid, None)
        self.ledger_changed()

    def namespace_changed(self, namespace: str) -> None:
        if self.routing.is_outdated(namespace):
            self._restart()

    def node_changed(self, name: str) -> None:
        if name not in self._context.ledger.cluster.nodes:
            self._context.spawn(self.records.discard(name))

    def ledger_changed(self) -> None:
        if self._needs_sketches or self.records.arriving or not self.territory.is_quiet:
            self._due.set()

    def planned(self, plan: Plan) -> None:
        self.territory.planned(plan, time.time())
        self._shadows.planned(plan)
        self.ledger_changed()

    async def run(self) -> None:
        while True:
            self._due.clear()
            delay = self._review(now := time.time()) - now
            await asyncio.sleep(0)
            with suppress(TimeoutError):
                async with asyncio.timeout(None if delay == math.inf else delay):
                    await self._due.wait()

    def _review(self, now: float) -> float:
        context, conflicts = self._context, self.territory.conflicts
        self.records.catch_up()
        moves = self.territory.review(now)
        metrics.CONFLICTS.inc(self.territory.conflicts - conflicts)
        for node, title in moves.swaps.items():
            context.spawn(self.records.swap(node, title))
        for workload in moves.firm:
            self.wake(workload)
        for plea in self._shadows.review(now):
            context.spawn(self.records.plead(plea))
        if self._needs_sketches and self._sketched_at + SKETCH_SECONDS <= now:
            self._sketch(now)
        context.ledger_changed()
        self._due.clear()  # that was its own doing
        return min(
            moves.again_at,
            self._shadows.again_at,
            self._sketched_at + SKETCH_SECONDS if self._needs_sketches else math.inf,
            now + CATCH_UP_SECONDS if self.records.arriving else math.inf,
        )

    @property
    def _needs_sketches(self) -> bool:
        agenda = self._context.ledger.agenda
        return bool((self._stale_jobs or self._stale_gangs) and (agenda.waiting or agenda.growing))

    def _sketch(self, now: float) -> None:
        for job in (self._jobs[key] for key in self._stale_jobs):
            self._shade(job["metadata"]["uid"], partial(sketches.of_job, job))
        for key in (key for key in self._stale_gangs if not self.routing.serves_gang(key)):
            self._shade(key.uid, partial(sketches.of_gang, key, self._gangs.get(key)))
        self._stale_jobs, self._stale_gangs, self._sketched_at = set(), set(), now

    def _shade(self, uid: str, draw: Callable[[Context], RemoteWorkload | None]) -> None:
        """Without a sketch, a workload's pods still hold their room."""
        try:
            sketch = None if uid in self._context.aside.planner_faults else draw(self._context)
        except Exception as error:  # its own controller sets it aside
            log.warning("cannot read %s of another partition: %r", uid, error)
            sketch = None
        self._shadows.set(uid, sketch)

    def _note_job(self, obj: Json, is_others: bool) -> None:
        meta = obj["metadata"]
        old = self._jobs.get(key := (meta["namespace"], meta["name"]))
        if old and (old["metadata"]["uid"] == meta["uid"]) != is_others:  # gone, or replaced
            uid = self._jobs.pop(key)["metadata"]["uid"]
            self._shadows.delete(uid, time.time() + LEAVING_SECONDS)
            self._context.ledger_changed()
            self._stale_jobs.discard(key)
        if is_others:
            self._jobs[key] = obj
            self.job_changed(key)

    def _pleaded(self, plea: PreemptionRequest) -> None:
        if victim := heed(self._context.ledger, plea, time.time()):
            self.wake(victim)
            self._context.ledger_changed()
