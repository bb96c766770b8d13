"""Says which of a job's pods are to be deleted and how fast, and which lose their protection."""

from malleo.controllers.kinds.elasticjob.pods import is_surplus, member_of, node_lost_at
from malleo.controllers.kinds.elasticjob.transitions import JobState
from malleo.controllers.translate.pod_view import PodState, PodView
from malleo.runtimes.job import DO_NOT_DISRUPT, LAUNCHER
from malleo.scheduling.model.selectors import CORDON

BRIEF_GRACE_SECONDS = 2


def unwanted_pods(job: JobState) -> list[tuple[PodView, int | None]]:
    """Each pod comes with a grace period, or with None to keep its own."""
    status, found = job.status, list[tuple[PodView, int | None]]()
    for pod in job.all_pods:
        own = pod.owner == job.runtime.job.uid
        if own and _is_wanted(job, pod):
            continue
        # A disrupted run has saved all that it can, and its pods could hang on a lost peer.
        is_over = status.restarting and pod.run != str(status.run) and job.can_save
        if node_lost_at(job.step, pod) <= job.step.now:
            found.append((pod, 0))
        elif own and (is_over or status.inquest_time):
            if pod.grace is None or pod.grace > BRIEF_GRACE_SECONDS:
                found.append((pod, BRIEF_GRACE_SECONDS))
        elif own and not pod.terminating:
            found.append((pod, None))
    return found


def overstaying_pods(job: JobState) -> list[PodView]:
    """The pods whose annotation for Karpenter would hold up a drain beyond the limit."""
    drain, nodes = job.status.condition("BlockingDrain"), job.step.ledger.cluster.nodes
    if drain is None or drain.reason != "LimitReached":
        return []
    annotated_by_user = {
        name
        for name, role in job.runtime.job.roles.items()
        if DO_NOT_DISRUPT in (role.template.get("metadata", {}).get("annotations") or ())
    }
    return [
        pod
        for pod in job.all_pods
        if pod.blocks_karpenter and not pod.terminating
        if member_of(pod).set not in annotated_by_user
        if (node := nodes.get(pod.node or "")) and (node.terminating or CORDON in node.taints)
    ]


def _is_wanted(job: JobState, pod: PodView) -> bool:
    status, workload, member = job.status, job.step.workload, member_of(pod)
    if pod.run != str(status.run):
        return False
    if status.phase.final:  # The launcher stays for its logs, if it has any.
        return member == LAUNCHER and pod.state not in (PodState.STARTING, PodState.STUCK)
    if workload is None or not status.phase.is_admitted:
        return status.phase.is_admitted
    if allocation := workload.allocations.get(member):
        return allocation.pod_uid == pod.uid
    return pod.state is PodState.SUCCEEDED and not is_surplus(member, status.target_replicas)
