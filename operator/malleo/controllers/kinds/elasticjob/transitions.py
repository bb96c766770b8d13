"""The steps between a job's phases, each with what it does to the status and the ledger."""

from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import timedelta
from statistics import fmean

from malleo.api.jobstatus import JobStatus, Phase, RestartCause
from malleo.controllers import metrics
from malleo.controllers.elasticjob.demand import Assessment
from malleo.controllers.framework.dependencies import Context
from malleo.controllers.framework.step import (
    AFTER_LOSS,
    LEAVING_SECONDS,
    Record,
    workers,
)
from malleo.controllers.kinds.elasticjob.pods import Gang, Setback
from malleo.controllers.kinds.elasticjob.rescaling import Application, Rescaling
from malleo.controllers.translate.pod_view import JobPod
from malleo.runtimes.runtime import Runtime
from malleo.scheduling.model.workload import (
    Nomination,
    PendingReason,
    Reason,
    Workload,
    WorkloadSpec,
)

RESCALES_TIMED = 3


@dataclass
class Transitions:
    runtime: Runtime
    status: JobStatus
    submitted: float
    assessment: Assessment
    pods: list[JobPod]
    """The job's own, of any run, and those of an earlier job of its name."""
    application: Application
    refusal: PendingReason | None
    """Why the API server would not create one of its objects."""
    context: Context
    record: Record
    held: list[int] = field(default_factory=list)
    """The outcome: the members that a budget is to keep from eviction."""

    def __post_init__(self) -> None:
        self.job = self.runtime.job
        self.spec = self.job.spec
        self.ledger = self.context.ledger

    @property
    def workload(self) -> Workload | None:
        return self.ledger.workloads.get(self.job.uid)

    @property
    def gang(self) -> Gang | None:
        if (workload := self.workload) is None:
            return None
        return Gang(self.job, self._current_pods(), self.context, workload, self.record)

    def submit(self, demand: WorkloadSpec) -> None:
        self.withdraw()
        workload = Workload(self.job.uid, self._name, self.submitted, demand)
        workload.promise = Nomination() if self.record.was_owed_room else None
        self.ledger.submit(workload)

    def admit(self, workload: Workload) -> None:
        status, record = self.status, self.record
        if status.start_time is None:
            status.start_time = record.time.replace(microsecond=0)
            metrics.ADMISSION_WAIT.observe(record.now - self.submitted)
        status.phase, status.target_replicas = Phase.STARTING, workload.target
        status.firm_replicas, status.restarting = workload.demand.minimum, None
        status.epoch += 1
        message = f"admitted with {workers(workload.target)}"
        record.condition("Admitted", True, "Admitted", message)
        record.condition("Running", False, "Starting", f"starting {workers(workload.target)}")
        record.event("Admitted", message)
        record.mind_topology(workload.demand.topology, self.ledger.cluster)

    def adopt(self) -> Gang | None:
        """Takes over a job that an earlier operator admitted."""
        status = self.status
        if (demand := self.assessment.demand) is None:
            self.record.wait(self.assessment.obstacle)
            return None
        rescale = status.rescale
        if status.firm_replicas and status.firm_replicas < demand.minimum:
            demand = replace(demand, sizes=(status.firm_replicas, *demand.sizes))
        workload = Workload(self.job.uid, self._name, self.submitted, demand)
        workload.target = status.target_replicas or (rescale.from_replicas if rescale else 0)
        workload.progress.start(min(self.record.since("Admitted").timestamp(), self.record.now))
        self._note_rescale_time(workload)
        if status.phase is Phase.RUNNING and status.settled_time:
            workload.settled_at = status.settled_time.timestamp()
            workload.progress.change_pace(workload.settled_at, workload.pace)
        self.ledger.submit(workload, ((pod.member, pod.uid) for pod in self._current_pods()))
        leaves_by = self.record.now + demand.rescale_timeout
        if rescale and rescale.stops and rescale.beneficiary:
            self.ledger.evict(workload, rescale.beneficiary, leaves_by)
        elif rescale:
            self.ledger.expect_to_leave(workload.seats_above(workload.target), leaves_by)
        return self.gang

    def settle(self, gang: Gang, rested: bool = False) -> None:
        """After a rescale that failed, the gap begins only when the pause has ended."""
        status = self.status
        status.phase = Phase.RUNNING
        status.settled_time = max(self.record.time, status.retry_time or self.record.time)
        self.ledger.settle(gang.workload, status.settled_time.timestamp())
        if rested:  # it did not choose to shrink, so it may grow again at once
            status.settled_time -= timedelta(seconds=gang.workload.demand.gap)
            gang.workload.settled_at = status.settled_time.timestamp()
        self._note_rescale_time(gang.workload)

    def retry(self, setback: Setback) -> None:
        pause = self.record.setback(setback.pause)
        message = f"{setback.message}; its room is given back, and asked for again in {pause:g} s"
        self.give_back(PendingReason(setback.reason, message))

    def restart(self, cause: RestartCause, story: str) -> None:
        """Through no fault of the program's."""
        if self.count_restart(cause, story):
            self.status.restarting = True
            self.retry(Setback(Reason.WAITING_FOR_MEMBERS, story, AFTER_LOSS))

    def count_restart(self, cause: RestartCause, story: str) -> bool:
        """Says whether the job goes on."""
        restarts, limit = Counter(self.status.restarts), self.spec.restart_limit
        if limit is not None and restarts.total() >= limit:
            tally = ", ".join(f"{name} {count}" for name, count in sorted(restarts.items()))
            message = f"{story}; its restartLimit of {limit} is spent ({tally or 'none allowed'})"
            self.finish(Phase.FAILED, "RestartLimitExceeded", message)
            return False
        self.status.restarts = dict(restarts + Counter([cause]))
        return True

    def count_failure(self, cause: RestartCause, story: str) -> str | None:
        """Announces the retry, or fails the job if none is left."""
        status, limit = self.status, self.spec.backoff_limit
        status.failures += 1
        if status.failures > limit:
            self.finish(Phase.FAILED, "BackoffLimitExceeded", story)
            return None
        if not self.count_restart(cause, story):
            return None
        pause = self.record.back_off(1, status.failures)
        message = f"retry {status.failures} of {limit} in {pause:g} s: {story}"
        self.record.event("Retrying", message, warning=True)
        return message

    def stop_for(self, newcomer: str | None) -> None:
        """An evicted job keeps its place in line, and asks again at once."""
        if newcomer is None:
            self.suspend()
        elif self.count_restart("Preemption", f"it was evicted for {newcomer}"):
            self.give_back(
                PendingReason(Reason.RESERVED_FOR_OTHER, f"it was evicted for {newcomer}")
            )

    def suspend(self) -> None:
        self.give_back(PendingReason(Reason.SUSPENDED, "spec.suspend is true"))
        self.status.phase = Phase.SUSPENDED
        self.status.start_time = self.status.retry_time = self.status.restarting = None

    def give_back(self, wait: PendingReason) -> None:
        if self.status.phase.holds_room:
            self._stop(wait.reason, wait.message)
            self.status.run += 1
        self.withdraw()
        self.status.phase = Phase.PENDING
        self.record.wait(wait)

    def finish(self, phase: Phase, reason: str, message: str) -> None:
        if phase is Phase.SUCCEEDED and (workload := self.workload):
            self.ledger.learn(workload, self.record.now)
        self._stop(phase.value, message)
        self.withdraw()
        self.status.phase = phase
        self.status.completion_time = self.record.time.replace(microsecond=0)
        self.record.condition(phase.value, True, reason, message)
        self.record.event(phase.value, message, warning=phase is Phase.FAILED)

    def withdraw(self) -> None:
        if workload := self.workload:
            self.ledger.withdraw(workload, self.record.now + LEAVING_SECONDS)

    def rescaler(self, gang: Gang) -> Rescaling:
        return Rescaling(self.spec, self.status, self.record, gang, self.ledger, self.application)

    def _note_rescale_time(self, workload: Workload) -> None:
        if recent := self.status.rescales[-RESCALES_TIMED:]:
            workload.progress.rescale_seconds = fmean(each.pause_seconds for each in recent)

    def _stop(self, reason: str, message: str) -> None:
        status = self.status
        self.record.condition("Running", False, reason, message)
        if status.rescale:
            self.record.condition("Rescaling", False, "Interrupted", message)
        status.replicas = status.target_replicas = 0
        status.rescale, status.settled_time, status.counted_pods = None, None, []
        status.drain_time = status.inquest_time = None
        self.held = []
        if status.condition("BlockingDrain"):
            self.record.condition("BlockingDrain", False, "NoDrain", "it has no pods")

    def _current_pods(self) -> list[JobPod]:
        return [p for p in self.pods if (p.job_uid, p.run) == (self.job.uid, self.status.run)]

    @property
    def _name(self) -> str:
        return f"{self.job.namespace}/{self.job.name}"
