"""Works out what a job asks of the cluster, and what stands in its way other than room."""

from dataclasses import dataclass, field, replace

import orjson

from malleo.api.objects import INDEX_LABEL, Json
from malleo.controllers.cache import references as lookups
from malleo.controllers.framework.dependencies import Context
from malleo.controllers.pods.dry_run import Rehearsal, estimate, exceeds_quota
from malleo.controllers.translate import pods as translate
from malleo.kube.client import ApiError
from malleo.runtimes import gpu
from malleo.runtimes.job import LAUNCHER
from malleo.runtimes.runtime import InvalidTemplate, Runtime
from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.model.workload import PendingReason, Reason, WorkloadSpec

LONGEST_GAP_IN_QUEUE = 3600
"""An endless gap would keep borrowed room for good."""

_EDITABLE = {
    "min_replicas",
    "max_replicas",
    "allowed_replicas",
    "rescale_gap_seconds",
    "suspend",
    "provision",
    "restart_limit",
    "expected_runtime_seconds",
}


@dataclass
class Assessment:
    demand: WorkloadSpec | None = None
    obstacle: PendingReason | None = None
    """It keeps the job from starting, but never stops one that runs."""
    no_queue: PendingReason | None = None
    exact: bool = True
    """False if a shape is only an estimate."""
    delegated: set[str] = field(default_factory=set)
    """The roles whose pods need kube-scheduler."""


def role_of(member: int) -> str:
    return "launcher" if member == LAUNCHER else "worker"


async def assess(runtime: Runtime, context: Context, known_priority: int | None) -> Assessment:
    return await _Assessor(runtime, context).assess(known_priority)


class _Assessor:
    def __init__(self, runtime: Runtime, context: Context) -> None:
        self.runtime = runtime
        self.job = runtime.job
        self.ledger = context.ledger
        self.mirror = context.mirror
        self.dry_runs = context.dry_runs
        self.result = Assessment()

    async def assess(self, known_priority: int | None) -> Assessment:
        spec = self.job.spec
        priority_class, no_class = lookups.priority_class(self.mirror, self.job.priority_class)
        queue, self.result.no_queue = lookups.queue(self.ledger, self.job.namespace, spec.queue)
        self.object(no_class or self.result.no_queue)
        gap = spec.rescale_gap_seconds
        try:
            worker = await self.shape(0)
            fixed = (await self.shape(LAUNCHER),) if spec.launcher else ()
        except InvalidTemplate as error:
            self.object(PendingReason(Reason.INVALID_TEMPLATE, str(error)))
            return self.result
        self.result.demand = WorkloadSpec(
            worker=worker,
            fixed=fixed,
            sizes=spec.sizes,
            priority=priority_class.get("value", known_priority or 0),
            may_displace=priority_class.get("preemptionPolicy") != "Never",
            elastic=self.runtime.elastic,
            queue=queue,
            preemptible=spec.preemptible,
            gap=min(gap, LONGEST_GAP_IN_QUEUE) if queue else gap,
            rescale_timeout=spec.rescale_timeout_seconds,
            estimate=spec.expected_runtime_seconds,
            submitter=self.job.user or self.job.namespace,
            topology=translate.topology(spec.topology),
        )
        return self.result

    def object(self, obstacle: PendingReason | None) -> None:
        self.result.obstacle = self.result.obstacle or obstacle

    async def shape(self, member: int) -> PodTemplateInfo:
        role = role_of(member)
        try:
            rehearsal = await self.true_pod(member)
            needs = lookups.needs(self.mirror, rehearsal.pod, self.job.uid)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            metadata = {"name": self.job.stem, "namespace": self.job.namespace}
            fault = await self.dry_runs.fault_in(getattr(self.job.spec, role).template, metadata)
            raise InvalidTemplate(f"{role}.template: {fault}") from error
        self.object(needs.obstacle)
        shape = needs.shape
        if needs.delegated or rehearsal.forbids_node_name:
            self.result.delegated.add(role)
        # The dry run may have been another job's.
        footprint = replace(shape.footprint, labels={**shape.footprint.labels, **self.job.labels})
        if footprint.contention:
            own = replace(footprint.contention, workload=self.job.uid)
            footprint = replace(footprint, contention=own)
        index_label = None if member == LAUNCHER else INDEX_LABEL
        return replace(shape, footprint=footprint, index_label=index_label)

    async def true_pod(self, member: int) -> Rehearsal:
        def build() -> Json:
            pod = self.runtime.pod(member, self.job.spec.min_replicas)
            gpu.rehearse(pod, self.runtime.installation)
            return pod

        limit_ranges = self.mirror.limit_ranges.all(self.job.namespace)
        spec = orjson.dumps(self.job.spec.model_dump(exclude=_EDITABLE))
        # With matchLabelKeys, the server writes this very job's labels into the selectors.
        key = (
            self.job.namespace,
            self.job.uid if b"atchLabelKeys" in spec else "",
            member,
            spec,
            tuple(limit_range["metadata"]["resourceVersion"] for limit_range in limit_ranges),
        )
        try:
            return await self.dry_runs.admitted(key, build)
        except ApiError as error:
            if not exceeds_quota(error):
                self.object(
                    PendingReason(Reason.INVALID_TEMPLATE, f"{role_of(member)}.template: {error}")
                )
            self.result.exact = False
            return Rehearsal(estimate(build(), limit_ranges))
