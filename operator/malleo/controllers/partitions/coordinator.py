"""All that a controller does only when there are several. A pass never waits for a write.

Other partitions' workloads are described to the planner only while some work here lacks capacity.
"""

import logging
import math
import time
from collections.abc import Callable

from malleo.controllers import metrics
from malleo.controllers.cache.indexes import WorkloadKey
from malleo.controllers.framework.dependencies import Dependencies
from malleo.controllers.framework.registry import Registry
from malleo.controllers.framework.step import LEAVING_SECONDS
from malleo.controllers.framework.workqueue import Reconciler
from malleo.controllers.partitions.leases import PartitionLeases
from malleo.controllers.partitions.routing import Routing
from malleo.scheduling.cycle.decisions import Plan
from malleo.scheduling.cycle.plan import WORK_CHANGES
from malleo.scheduling.partitions.remote_workloads import PreemptionRequest, RemoteWorkloads
from malleo.scheduling.partitions.stealing import NodeStealing

log = logging.getLogger(__name__)

DESCRIBE_SECONDS, DESCRIBED_AT_ONCE = 0.25, 200
CATCH_UP_SECONDS = 0.1


class Coordinator(Reconciler):
    def __init__(
        self,
        deps: Dependencies,
        stealing: NodeStealing,
        routing: Routing,
        registry: Registry,
        restart: Callable[[], None],
    ) -> None:
        """`restart` ends the controller, so that a new one routes all workloads afresh."""
        super().__init__(deps.queue, "partitions")
        self.leases = PartitionLeases(deps, stealing, self.wake, self._carry_out)
        self._deps = deps
        self._stealing = stealing
        self._routing = routing
        self._registry = registry
        self._restart = restart
        self._remote = RemoteWorkloads(deps.ledger, stealing)
        self._described: dict[WorkloadKey, str] = {}
        """The ledger's UID of each workload that has been described."""
        self._outdated: set[WorkloadKey] = set()
        self._unplannable: set[str] = set()
        self._describe_at = 0.0
        cache = deps.cache
        cache.subscriptions.follow(routing.objects, self._workload_changed)
        cache.subscriptions.follow(cache.pods.views, self._workload_changed)
        cache.subscriptions.follow(cache.namespaces, self._namespace_changed)
        cache.subscriptions.follow(cache.nodes.health, self._node_changed)
        for kind in WORK_CHANGES:
            deps.ledger.changes.subscribe(kind, self._wake_if_needed)
        for key in cache.pods.views:
            self._workload_changed(key)
        for namespace in cache.namespaces:
            self._namespace_changed(namespace)

    def planned(self, plan: Plan) -> None:
        self._stealing.planned(plan, time.time())
        self._remote.planned(plan)
        for workload in plan.faults:
            if workload.uid in self._remote:
                self._unplannable.add(workload.uid)
                self._remote.set(workload.uid, None)
        self._wake_if_needed()

    async def _reconcile(self) -> None:
        now, conflicts, spawn = time.time(), self._stealing.conflicts, self._deps.queue.spawn
        self.leases.catch_up()
        moves = self._stealing.review(now)
        metrics.CONFLICTS.inc(self._stealing.conflicts - conflicts)
        for node, ownership in moves.swaps.items():
            spawn(self.leases.swap(node, ownership))
        for workload in moves.confirmed:
            if reconciler := self._registry.find(workload.uid):
                reconciler.wake()
        for request in self._remote.review(now):
            spawn(self.leases.send(request))
        if self._must_describe and self._describe_at <= now:
            for _ in range(min(DESCRIBED_AT_ONCE, len(self._outdated))):
                self._describe(self._outdated.pop())
            self._describe_at = now if self._outdated else now + DESCRIBE_SECONDS
        again_at = min(
            moves.again_at,
            self._remote.again_at,
            self._describe_at if self._must_describe else math.inf,
            now + CATCH_UP_SECONDS if self.leases.arriving else math.inf,
        )
        if again_at < math.inf:
            self.wake_at(again_at)

    def _on_fault(self, error: Exception, retry_at: float) -> None:
        raise error  # The ledger may be half changed, so the process ends.

    @property
    def _must_describe(self) -> bool:
        queues = self._stealing.planner.queues
        return bool(self._outdated and (queues.pending or queues.growing))

    def _wake_if_needed(self, _change: object = None) -> None:
        busy = self._must_describe or self.leases.arriving or not self._stealing.is_quiet
        if busy and not self._running:
            self.wake()

    def _workload_changed(self, key: WorkloadKey) -> None:
        routing = self._routing
        deleted = routing.kinds[key.kind].owns_pods and routing.object_of(key) is None
        has_pods = self._deps.cache.pods.views.of(key)
        if has_pods and not (deleted or routing.group_of(key) or routing.serves(key)):
            self._outdated.add(key)
        else:
            self._outdated.discard(key)
            if (uid := self._described.pop(key, None)) and deleted:
                self._remote.delete(uid, time.time() + LEAVING_SECONDS)
            elif uid:
                self._remote.set(uid, None)
        self._wake_if_needed()

    def _describe(self, key: WorkloadKey) -> None:
        """The pods of a workload that cannot be described still count on their nodes."""
        kind, obj = self._routing.kinds[key.kind], self._routing.object_of(key)
        uid = self._described[key] = kind.workload_uid(key, obj)
        try:
            remote = (
                None if uid in self._unplannable else kind.describe_remote(self._deps, key, obj)
            )
        except Exception as error:  # The workload's own controller sets it aside.
            log.warning("cannot read %s of another partition: %r", uid, error)
            remote = None
        self._remote.set(uid, remote)

    def _namespace_changed(self, namespace: str) -> None:
        if self._routing.is_outdated(namespace):
            self._restart()

    def _node_changed(self, name: str) -> None:
        if name not in self._deps.ledger.cluster.nodes:
            self._deps.queue.spawn(self.leases.discard(name))

    def _carry_out(self, request: PreemptionRequest) -> None:
        victim = self._remote.carry_out(request, time.time())
        if victim and (reconciler := self._registry.find(victim.uid)):
            reconciler.wake()
