"""Which of a job's pods are to be deleted, and how fast, or no longer protected."""

from malleo.controllers.kinds.elasticjob.lifecycle import Lifecycle
from malleo.controllers.kinds.elasticjob.pods import Gang, is_stranded
from malleo.controllers.translate.pod_view import JobPod, State
from malleo.runtimes.job import DO_NOT_DISRUPT, LAUNCHER
from malleo.scheduling.model.selectors import CORDON

BRIEF_GRACE_SECONDS = 2


def unwanted_pods(life: Lifecycle, gang: Gang | None) -> list[tuple[JobPod, int | None]]:
    """Each with its grace period, if not its own."""
    status, found = life.status, list[tuple[JobPod, int | None]]()
    for pod in life.pods:
        own = pod.job_uid == life.job.uid
        if own and _is_wanted(life, gang, pod):
            continue
        # Such a run has saved all that it can, and its remains could hang on a lost peer.
        over = status.restarting and pod.run != status.run and life.runtime.saves
        if is_stranded(pod, life.context, life.record):
            found.append((pod, 0))
        elif own and (over or status.inquest_time):
            if pod.grace is None or pod.grace > BRIEF_GRACE_SECONDS:
                found.append((pod, BRIEF_GRACE_SECONDS))
        elif own and not pod.terminating:
            found.append((pod, None))
    return found


def overstaying_pods(life: Lifecycle) -> list[JobPod]:
    """Those whose annotation for Karpenter would hold up a drain beyond the limit."""
    drain, nodes = life.status.condition("BlockingDrain"), life.ledger.cluster.nodes
    if drain is None or drain.reason != "LimitReached":
        return []

    def is_the_users_choice(pod: JobPod) -> bool:
        role = life.spec.launcher if pod.member == LAUNCHER else life.spec.worker
        metadata = role.template.get("metadata", {}) if role else {}
        return DO_NOT_DISRUPT in (metadata.get("annotations") or ())

    return [
        pod
        for pod in life.pods
        if pod.keeps_node and not pod.terminating and not is_the_users_choice(pod)
        if (node := nodes.get(pod.node or "")) and (node.going or CORDON in node.taints)
    ]


def _is_wanted(life: Lifecycle, gang: Gang | None, pod: JobPod) -> bool:
    status = life.status
    if pod.run != status.run:
        return False
    if status.phase.final:  # the launcher stays for its logs, if it has any
        return pod.member == LAUNCHER and pod.state not in (State.STARTING, State.STUCK)
    if gang is None:
        return status.phase.holds_room
    if seat := gang.workload.seats.get(pod.member):
        return seat.pod == pod.uid
    return pod.state is State.SUCCEEDED and pod.member < status.target_replicas
