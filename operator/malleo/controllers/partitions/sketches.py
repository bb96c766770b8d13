"""What can be told of another controller's workload from its object and its pods."""

from dataclasses import replace

from malleo.api.elasticjob import Spec
from malleo.api.jobstatus import JobStatus, Phase
from malleo.api.objects import Json
from malleo.controllers.framework.dependencies import Context
from malleo.controllers.framework.step import LEAVING_SECONDS
from malleo.controllers.members import GangKey, Stage
from malleo.controllers.podgroup.seating import NO_SHAPE
from malleo.controllers.translate.pods import timestamp
from malleo.runtimes.catalog import RUNTIMES
from malleo.runtimes.job import LAUNCHER, Job
from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.model.workload import WorkloadSpec
from malleo.scheduling.partitions.remote_workloads import RemoteWorkload


def of_job(obj: Json, context: Context) -> RemoteWorkload | None:
    """A job that lacks pods cannot be shrunk or evicted, but it can still be waited out."""
    meta, status = obj["metadata"], JobStatus.read(obj)
    size, created = status.target_replicas, timestamp(meta["creationTimestamp"])
    started = status.start_time.timestamp() if status.start_time else created
    job = Job(meta["namespace"], meta["name"], meta["uid"], Spec.model_validate(obj["spec"]))
    name = f"{job.namespace}/{job.name}"
    spec, pods = job.spec, context.mirror.job_pods.of((job.namespace, job.name)).values()
    own = {
        pod.member: seat
        for pod in pods
        if (pod.job_uid, pod.run) == (job.uid, status.run) and pod.member < size
        if (seat := context.ledger.allocation_of(pod.uid))
    }
    if not size or len(own) < size + bool(spec.launcher):
        uids = sorted(
            p.uid for p in pods if p.job_uid == job.uid and context.ledger.allocation_of(p.uid)
        )
        rest = _with_terms(WorkloadSpec(NO_SHAPE, (len(uids),), elastic=False), obj)
        rest, members = replace(rest, preemptible=False), tuple(enumerate(uids))
        return RemoteWorkload(name, created, rest, members, started, None) if uids else None
    demand = WorkloadSpec(
        worker=PodTemplateInfo(own[0].footprint),
        fixed=(PodTemplateInfo(own[LAUNCHER].footprint),) if spec.launcher else (),
        sizes=(*(smaller for smaller in spec.sizes if smaller < size), size),
        elastic=RUNTIMES[spec.runtime](job, context.installation).elastic and status.rescalable,
        gap=spec.rescale_gap_seconds,
        rescale_timeout=spec.rescale_timeout_seconds,
    )
    settled = status.settled_time if status.phase is Phase.RUNNING else None
    return RemoteWorkload(
        name=name,
        submitted=created,
        demand=_with_terms(demand, obj),
        pods=tuple(sorted((member, seat.pod or "") for member, seat in own.items())),
        started_at=started,
        settled_at=settled.timestamp() if settled else None,
    )


def of_gang(key: GangKey, obj: Json | None, context: Context) -> RemoteWorkload | None:
    """`obj` is its PodGroup or its lone SharePod, if it has one."""
    members = context.mirror.members.of(key).values()
    placed = [m for m in members if m.node and m.stage in (Stage.PLACED, Stage.RUNNING)]
    if not placed:
        return None
    priority, began = min(m.priority for m in placed), min(m.created for m in placed)
    demand = WorkloadSpec(
        NO_SHAPE, (len(placed),), priority=priority, elastic=False, rescale_timeout=LEAVING_SECONDS
    )
    pods = tuple(enumerate(sorted(member.uid for member in placed)))
    demand = _with_terms(demand, obj) if obj else demand
    return RemoteWorkload(f"{key.namespace}/{key.group}", began, demand, pods, began, None)


def _with_terms(demand: WorkloadSpec, obj: Json) -> WorkloadSpec:
    spec, status = obj["spec"], obj.get("status", {})
    return replace(
        demand,
        priority=status.get("priority", demand.priority),
        queue=status.get("queue", demand.queue),
        preemptible=spec.get("preemptible", False),
        estimate=spec.get("expectedRuntimeSeconds"),
    )
