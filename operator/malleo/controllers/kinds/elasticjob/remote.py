"""Describes another partition's job from its status and its pods."""

from malleo.api.jobstatus import JobStatus, Phase
from malleo.api.objects import Json, timestamp
from malleo.controllers.cache.indexes import WorkloadKey
from malleo.controllers.framework.adapter import with_stored_terms
from malleo.controllers.framework.dependencies import Dependencies
from malleo.controllers.kinds.elasticjob.demand import pod_set_of
from malleo.controllers.kinds.elasticjob.pods import is_surplus, member_of
from malleo.runtimes.runtime import Runtime
from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.model.podsets import PodId, WorkloadSpec
from malleo.scheduling.partitions.remote_workloads import RemoteWorkload


def describe_whole(
    deps: Dependencies, key: WorkloadKey, obj: Json, runtime: Runtime
) -> RemoteWorkload | None:
    """None unless the job has every pod of its target size."""
    job, status = runtime.job, JobStatus.read(obj)
    size, created = status.target_replicas, timestamp(obj["metadata"]["creationTimestamp"])
    own = {
        member_of(pod): allocation
        for pod in deps.cache.pods.views.of(key).values()
        if (pod.owner, pod.run) == (job.uid, str(status.run))
        and not is_surplus(member_of(pod), size)
        if (allocation := deps.ledger.allocation_of(pod.uid))
    }
    if not size or len(own) != size + len(job.roles) - 1:
        return None
    sizes = (*(smaller for smaller in job.spec.sizes if smaller < size), size)
    spec = WorkloadSpec(
        tuple(pod_set_of(r, PodTemplateInfo(own[PodId(r, 0)].info), sizes) for r in job.roles),
        elastic=runtime.elastic and status.rescalable,
        cooldown=job.spec.rescale_gap_seconds,
        rescale_timeout=job.spec.rescale_timeout_seconds,
    )
    settled = status.settled_time if status.phase is Phase.RUNNING else None
    return RemoteWorkload(
        name=f"{key.namespace}/{key.name}",
        submitted=created,
        spec=with_stored_terms(spec, obj),
        pods=tuple(sorted((member, each.pod_uid or "") for member, each in own.items())),
        started_at=status.start_time.timestamp() if status.start_time else created,
        settled_at=settled.timestamp() if settled else None,
    )
