"""What a job's pods say about its run: that it goes on, has succeeded, or has come to grief."""

from collections.abc import Iterable
from dataclasses import dataclass

from malleo.api.jobstatus import JobStatus, Phase, RestartCause
from malleo.controllers.framework.step import AFTER_LOSS, RECHECK_SECONDS, Record, workers
from malleo.controllers.kinds.elasticjob.pods import Casualty, Gang
from malleo.controllers.kinds.elasticjob.rescaling import size_in_use
from malleo.controllers.kinds.elasticjob.transitions import Transitions
from malleo.controllers.translate.pod_view import State
from malleo.runtimes.job import LAUNCHER
from malleo.scheduling.cycle.actions.grow import GROWTH_PATIENCE
from malleo.scheduling.model.workload import PendingReason, Reason

INQUEST_SECONDS = 120
"""Kubernetes notices within a minute that a node has died."""


@dataclass(frozen=True, slots=True)
class Ending:
    story: str
    cause: RestartCause | None = None
    """None for a success."""

    @classmethod
    def of(cls, casualty: Casualty) -> "Ending":
        return cls(casualty.story, casualty.cause)


def judge_launched(job: Transitions, gang: Gang) -> None:
    status = job.status
    if (ending := _ending(status, gang, job.record)) is None:
        if status.inquest_time:
            status.replicas = 0
        elif report := job.application.report:
            status.replicas = report.replicas
    elif ending.cause is None:
        job.finish(Phase.SUCCEEDED, "Completed", ending.story)
    elif ending.cause in ("Failure", "Silence"):
        if retry := job.count_failure(ending.cause, ending.story):
            job.give_back(PendingReason(Reason.WAITING_FOR_MEMBERS, retry))
    else:  # a launcher that is evicted saves on its own, and ends before it can report that
        rescale = status.rescale
        planned = rescale is not None and rescale.cause == "Evacuate" and rescale.stops
        job.restart(
            "Evacuation" if planned and ending.cause == "PodLoss" else ending.cause, ending.story
        )


def judge_plain(job: Transitions, gang: Gang) -> None:
    """Each worker ends, fails and is replaced on its own."""
    status, workload, size = job.status, gang.workload, job.status.target_replicas
    if done := {pod.member for pod in gang.in_state(size, State.SUCCEEDED)} - workload.finished:
        if not workload.finished:  # the others mostly follow, so nobody grows by halves
            seats = (seat for seat in workload.seats.values() if seat.leaves_by is None)
            job.ledger.expect_to_leave(seats, job.record.now + GROWTH_PATIENCE)
        workload.finished |= done
        gang.release(done, job.record.now)
    if size and workload.finished.issuperset(range(size)):
        job.finish(Phase.SUCCEEDED, "Completed", f"{workers(size)} exited with code 0")
        return
    if status.phase is not Phase.STARTING:
        status.replicas = gang.running(size)

    casualties = list(gang.casualties(size))
    known = {pod.uid for pod in job.pods} | {casualty.uid for casualty in casualties}
    status.counted_pods = [uid for uid in status.counted_pods if uid in known]
    new = [casualty for casualty in casualties if casualty.uid not in status.counted_pods]
    status.counted_pods += (casualty.uid for casualty in new)
    for casualty in new:
        if casualty.failed and not job.count_failure(casualty.cause, casualty.story):
            return
    if lost := [casualty for casualty in new if not casualty.failed]:
        for casualty in lost:
            job.record.event("Replacing", casualty.story, warning=True)
        if not any(casualty.failed for casualty in casualties):
            job.record.setback(AFTER_LOSS)
        if not job.count_restart(lost[0].cause, lost[0].story):
            return
    if _loses_leader(job, (casualty.member for casualty in casualties)):
        status.restarting = bool(lost) or None
        job.give_back(PendingReason(Reason.WAITING_FOR_MEMBERS, casualties[0].story))
    elif casualties and job.record.passed(status.retry_time):
        gang.release((casualty.member for casualty in casualties), job.record.now)


def replace_workers(
    job: Transitions, gang: Gang, members: list[int], cause: RestartCause, why: str
) -> None:
    if _loses_leader(job, members):
        job.restart(cause, why)
    elif job.count_restart(cause, why):
        gang.release(members, job.record.now)


def _loses_leader(job: Transitions, members: Iterable[int]) -> bool:
    return bool(job.spec.plain and job.spec.plain.restart_on_leader_loss and 0 in members)


def _ending(status: JobStatus, gang: Gang, record: Record) -> Ending | None:
    """The launcher's end is the job's, and any other casualty ends the run."""
    launcher, rescale = gang.pod(LAUNCHER), status.rescale
    if launcher and launcher.state is State.SUCCEEDED:
        return Ending(launcher.story)
    crashed = launcher is not None and launcher.state is State.FAILED
    if status.inquest_time and launcher and crashed:
        return _inquest(status, gang, record, Casualty.of(launcher))
    size = size_in_use(status.target_replicas, rescale)
    if crashed and rescale and rescale.request_time:  # it may have begun to use new workers
        size = max(size, rescale.to_replicas)
    casualties = list(gang.casualties(size, leaving_too=status.phase is Phase.STARTING))
    if rescale and rescale.request_time and not crashed:
        # An evicted worker ends as soon as the application has left it, maybe before that is told.
        size = status.target_replicas
        casualties = [c for c in casualties if c.member < size or c.cause == "NodeLoss"]
    # mpirun fails when it loses a worker, so a loss is the likelier cause of a failure.
    if lost := next((casualty for casualty in casualties if not casualty.failed), None):
        return Ending.of(lost)
    if launcher and crashed and len(casualties) == 1:
        status.inquest_time = record.time
        return _inquest(status, gang, record, casualties[0])
    return Ending.of(casualties[-1]) if casualties else None


def _inquest(status: JobStatus, gang: Gang, record: Record, failure: Casualty) -> Ending | None:
    """News of a node's death comes later than the failure that it causes. So the workers are
    deleted first: only a live node confirms that."""
    pods = [pod for member, pod in gang.pods.items() if member != LAUNCHER]
    gang.workload.finished = set(range(gang.workload.target))  # so that none is replaced
    gang.release([member for member in gang.workload.seats if member != LAUNCHER], record.now)
    for pod in pods:
        if pod.node and gang.is_down(pod.node):
            return Ending(f"{pod.name} was on {pod.node}, which is down", "NodeLoss")
    if not pods or record.passed(status.inquest_time, INQUEST_SECONDS):
        return Ending.of(failure)
    record.condition("Running", False, "Stopping", failure.story)
    record.passed(record.now, RECHECK_SECONDS)
    return None
