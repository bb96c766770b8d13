"""The operator's process: it waits for a Lease, learns the cluster, and then plans.

All tasks are in one group, so if one dies the process ends and a fresh one starts from the objects.
When its partitions change, or the planner fails on a workload, the controller starts afresh in the
same way, within the process.
"""

import asyncio
import gc
import logging
import signal
import socket
import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass

import aiohttp

from malleo.controllers import endpoints, handlers, metrics
from malleo.controllers.cache.cluster_cache import Mirror
from malleo.controllers.cache.node_metrics import follow_usage
from malleo.controllers.framework.dependencies import Context
from malleo.controllers.framework.registry import Workloads
from malleo.controllers.framework.set_aside import PlannerFaults, SetAside
from malleo.controllers.kinds.queue import QueueReporter
from malleo.controllers.options import Disruption
from malleo.controllers.partitions.coordinator import Partition
from malleo.controllers.partitions.membership import Membership
from malleo.controllers.pods.autoscaler_placeholders import Placeholders
from malleo.controllers.pods.binding import Binding
from malleo.controllers.pods.dry_run import DryRuns
from malleo.controllers.scheduler import Scheduler
from malleo.kube.client import ApiError, Client, connect
from malleo.kube.events import Recorder
from malleo.kube.lease import LeaseLost
from malleo.kube.resources import ELASTIC_JOBS, GPU_NODES, POD_GROUPS, QUEUES, SHARE_PODS
from malleo.runtimes.runtime import Installation
from malleo.scheduling.cycle.blame import Unplannable
from malleo.scheduling.policies.interface import Policy
from malleo.scheduling.state.ledger import Ledger

log = logging.getLogger(__name__)

GC_THRESHOLD = 20_000
"""A burst makes many objects, and almost no cycles."""


class CannotRun(Exception):
    """The message says why, in one line."""


class _Regroup(Exception):
    """Ends the controller's tasks."""


@dataclass(frozen=True)
class Options:
    listen: tuple[str, int] | None
    namespace: str
    lease_seconds: int
    partitions: int
    policy: Policy
    binding: Binding
    disruption: Disruption
    installation: Installation


async def run(options: Options) -> None:
    """Returns after SIGTERM or SIGINT."""
    gc.set_threshold(GC_THRESHOLD)
    _stop_on_signal(main := asyncio.current_task())
    try:
        with suppress(asyncio.CancelledError):
            await _serve(options, main)
    except* (ApiError, LeaseLost, OSError) as errors:
        cause: BaseException = errors
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        raise CannotRun(cause) from None


async def _serve(options: Options, main: asyncio.Task[None] | None) -> None:
    health = endpoints.Health()
    async with AsyncExitStack() as stack:
        if options.listen:
            await stack.enter_async_context(endpoints.serving(health, *options.listen))
        kube = await stack.enter_async_context(connect())
        await _require_crds(kube)

        # Connections of its own, so that no burst of writes can keep a renewal waiting.
        lease_kube = await stack.enter_async_context(connect())
        holder = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        membership = Membership(
            lease_kube, options.namespace, holder, options.lease_seconds, options.partitions
        )
        stack.push_async_callback(membership.leave)
        kube.before_write, kube.frugal = membership.check, True
        kube.failed = lease_kube.failed = metrics.count_error
        unlimited = aiohttp.TCPConnector(limit=0)  # each launcher holds one connection
        http = await stack.enter_async_context(aiohttp.ClientSession(connector=unlimited))
        health.ready = True
        log.info("%s waits for a Lease in %s", holder, options.namespace)
        await membership.join(await stack.enter_async_context(asyncio.TaskGroup()))
        metrics.LEADER.set(1)
        faults: PlannerFaults = {}
        while True:
            health.ready = False
            await membership.regroup()
            try:
                async with _controller(options, membership, kube, http, faults) as (
                    tasks,
                    workloads,
                ):
                    health.ready, health.observe = True, workloads.observe
                    metrics.PARTITIONS.set(len(membership.own))
                    log.info("leading %s of %d", sorted(membership.own), options.partitions)
                    tasks.create_task(handlers.run(kube, workloads, lambda: _stop_on_signal(main)))
                    await membership.changed.wait()
                    raise _Regroup
            except* _Regroup:
                gc.unfreeze()


@asynccontextmanager
async def _controller(
    options: Options,
    membership: Membership,
    kube: Client,
    http: aiohttp.ClientSession,
    planner_faults: PlannerFaults,
) -> AsyncIterator[tuple[asyncio.TaskGroup, Workloads]]:
    """It has learned the cluster, and plans."""
    ledger, tasks = Ledger(), asyncio.TaskGroup()
    events = Recorder(kube)
    mirror = Mirror(kube, ledger, options.namespace, events, options.disruption)
    aside = SetAside(kube, events, lambda work: context.spawn(work), planner_faults)
    queues = QueueReporter(kube, ledger, aside)

    def ledger_changed() -> None:
        scheduler.ledger_changed()
        queues.ledger_changed()
        workloads.ledger_changed()

    context = Context(
        kube=kube,
        http=http,
        events=events,
        aside=aside,
        ledger=ledger,
        mirror=mirror,
        dry_runs=DryRuns(kube, options.binding, ledger.cluster.nodes),
        placeholders=Placeholders(kube, mirror, ledger),
        installation=options.installation,
        binding=options.binding,
        disruption=options.disruption,
        tasks=tasks,
        ledger_changed=ledger_changed,
        serves=lambda gang: partition is None or partition.routing.serves_gang(gang),
    )
    partition, policy = None, options.policy
    if options.partitions > 1:
        partition = Partition(context, options.partitions, membership.own, membership.changed.set)
        policy = partition.territory.adapt(policy)
        mirror.watches.append(partition.records.watch)
    scheduler, workloads = Scheduler(ledger, policy), Workloads(context, partition)
    mirror.ledger_changed = ledger_changed

    with closing(workloads):
        async with tasks:
            tasks.create_task(events.run())
            tasks.create_task(follow_usage(kube, ledger))
            for watch in mirror.watches:
                watch.outcome = aside.note
                tasks.create_task(watch.run())
            await mirror.synced()
            await workloads.load()
            gc.freeze()  # or each full collection would walk the whole account, and stall all tasks
            if partition:
                tasks.create_task(partition.run())
            tasks.create_task(_plan(scheduler, workloads))
            if 0 in membership.own:
                tasks.create_task(queues.run(mirror.queues))
            yield tasks, workloads


async def _plan(scheduler: Scheduler, workloads: Workloads) -> None:
    try:
        await scheduler.run(workloads.planned)
    except Unplannable as error:
        log.error("planning for %s has failed; starting afresh without it", error)
        workloads.blame(error)
        raise _Regroup from None


async def _require_crds(kube: Client) -> None:
    try:
        for resource in (ELASTIC_JOBS, GPU_NODES, POD_GROUPS, QUEUES, SHARE_PODS):
            await kube.request("GET", resource.path(), limit="1")
    except ApiError as error:
        if error.status == 404:
            raise ApiError(404, "the cluster lacks Malleo's CRDs: kubectl apply -f crds/") from None
        raise


def _stop_on_signal(task: asyncio.Task[None] | None) -> None:
    assert task is not None
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
