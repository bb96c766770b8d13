"""A job's life, as one state machine. It changes the status and the ledger, and does no I/O.

       ┌──────────── gives everything back ─────────────┐
       ▼                                                │
    Pending ──► Starting ──► Running ◄──► Rescaling ────┼──► Succeeded, Failed
      ▲ ▼                                               │
    Suspended ◄─────────────────────────────────────────┘

The reconciler stores the status before it touches a pod, so an operator that dies in between
leaves its successor a status to act on.
"""

from dataclasses import replace

from malleo.api.jobstatus import Cause, Phase
from malleo.controllers.elasticjob.provision import unmet
from malleo.controllers.framework.step import (
    AFTER_LOSS,
    AFTER_STALL,
    RECHECK_SECONDS,
    workers,
)
from malleo.controllers.kinds.elasticjob import failures as verdicts
from malleo.controllers.kinds.elasticjob.evacuation import Evacuation
from malleo.controllers.kinds.elasticjob.pods import Gang, Setback
from malleo.controllers.kinds.elasticjob.repair import repair
from malleo.controllers.kinds.elasticjob.transitions import Transitions
from malleo.controllers.pods.autoscaler_placeholders import for_nodes
from malleo.controllers.translate.pod_view import State
from malleo.scheduling.cycle.diagnosis import FOR_TITLES
from malleo.scheduling.model.workload import PendingReason, Reason, Workload, WorkloadSpec

USUAL_START_SECONDS = 10
"""Until then, which pod is the slowest is not worth a write."""
BRIEF_SECONDS = 5
"""Through a pause of up to this long, a disrupted job keeps its room."""


class Lifecycle(Transitions):
    """One pass. All that lasts from one to the next is in the status and the ledger."""

    def advance(self) -> None:
        if self.workload is None:
            repair(self.status, self._current_pods(), self.spec.sizes[0], self.record.time)
        if self.assessment.demand and not self.status.phase.final:
            self.record.queue(self.assessment.demand.queue, self.assessment.no_queue)
        phase = None
        while phase is not self.status.phase and not self.status.phase.final:
            phase = self.status.phase
            if self._past_deadline():
                limit = self.spec.active_deadline_seconds
                self.finish(Phase.FAILED, "DeadlineExceeded", f"it was active for over {limit} s")
            elif phase is Phase.PENDING:
                self._pending()
            elif phase is Phase.SUSPENDED:
                self._suspended()
            elif gang := self._holding_room():
                steps = {
                    Phase.STARTING: self._starting,
                    Phase.RUNNING: self._running,
                    Phase.RESCALING: self._rescaling,
                }
                steps[phase](gang)

    # The phases.

    def _pending(self) -> None:
        demand = self.assessment.demand
        obstacle = self.assessment.obstacle or self.context.mirror.namesakes.obstacle(self.job)
        if self.spec.suspend:
            self.suspend()
        elif obstacle or demand is None:
            self.withdraw()
            self.record.wait(obstacle)
        elif self.pods or not self.record.passed(self.status.retry_time):
            self._keep_its_place(demand)
        elif (workload := self.workload) is None or workload.demand != self._asking(demand):
            self.status.priority = demand.priority
            self.submit(self._asking(demand))
        elif workload.tentative:
            self.record.wait(FOR_TITLES)
        elif workload.target:
            self.admit(workload)
        elif workload.wait and unmet(self.spec.provision, self.ledger, workload):
            self.record.wait(for_nodes(workload.wait))
        else:
            self.record.wait(workload.wait)

    def _asking(self, demand: WorkloadSpec) -> WorkloadSpec:
        return replace(demand, replaces=True) if self.status.restarting else demand

    def _keep_its_place(self, demand: WorkloadSpec) -> None:
        """After a disruption, the room that its old pods leave must not all go to others."""
        if self.pods:
            self.record.passed(self.record.now, RECHECK_SECONDS)  # their nodes may die
        if self.record.passed(self.status.retry_time):  # else the condition says what went wrong
            self.record.wait(
                PendingReason(Reason.WAITING_FOR_MEMBERS, "an earlier run's pods have yet to go")
            )
        claim = replace(demand, sizes=demand.sizes[:1], replaces=True, may_displace=False)
        if not self.status.restarting or not self.record.passed(
            self.status.retry_time, -BRIEF_SECONDS
        ):
            self.withdraw()
        elif self.workload is None:
            self.submit(claim)

    def _suspended(self) -> None:
        if not self.spec.suspend:
            self.status.phase = Phase.PENDING
            self.record.event("Resumed", "spec.suspend is false")

    def _starting(self, gang: Gang) -> None:
        record, size = self.record, self.status.target_replicas
        holdup = gang.holdup(size)
        if self.spec.launcher and not self.application.confirmed(self.status.epoch):
            # The launcher's pod is held back by its sidecar, which knows the better reason.
            blocked = gang.running(size) < size or gang.in_state(size, State.STUCK)
            holdup = holdup if blocked else self.application.holdup
        timeout, admitted = self.spec.start_timeout_seconds, record.since("Admitted")
        if holdup is None:
            self.status.setbacks = 0
            self.settle(gang)
            record.event("Started", f"running on {workers(size)}")
        elif setback := gang.setback(size, self.refusal, record):
            self.retry(setback)
        elif record.passed(admitted, timeout):
            message = f"not whole after {timeout} s: {holdup}"
            self.retry(Setback(Reason.WAITING_FOR_MEMBERS, message, AFTER_STALL))
        elif gang.in_state(size, State.STUCK) or record.passed(admitted, USUAL_START_SECONDS):
            record.condition("Running", False, "Starting", holdup)

    def _running(self, gang: Gang) -> None:
        record, workload, size = self.record, gang.workload, self.status.target_replicas
        if workload.tentative and workload.target > size:
            return
        if workload.target != size:
            growing = workload.target > size
            beneficiary = None if growing else workload.shrunk_for
            cause: Cause = "MakeRoom" if beneficiary else "Edit"
            if growing and size >= workload.demand.minimum:
                cause = "FreeRoom"
            self.rescaler(gang).begin(workload.target, cause, beneficiary)
            return
        if smaller := self._size_without_gaps(workload):
            self.ledger.shrink(workload, smaller, record.now)
            self.rescaler(gang).begin(smaller, "Evacuate")
            return
        self._say_if_outside_bounds(workload)
        if (holdup := gang.holdup(size)) is None:
            record.condition("Running", True, "Running", f"running on {workers(size)}")
            if record.passed(self.status.retry_time, AFTER_STALL):
                self.status.setbacks = 0
            return
        if wait := self.refusal or workload.wait:
            holdup += f" ({wait.message})"
        least = min(size, workload.demand.minimum) - len(workload.finished)
        message = f"running on {self.status.replicas} of {workers(size)}: {holdup}"
        record.condition("Running", self.status.replicas >= least, "Replacing", message)
        timeout = self.spec.start_timeout_seconds
        if self.status.replicas < least and record.passed(record.since("Running"), timeout):
            message = f"below its minimum for {timeout} s: {holdup}"
            self.retry(Setback(Reason.WAITING_FOR_MEMBERS, message, AFTER_LOSS))

    def _size_without_gaps(self, workload: Workload) -> int:
        """If there is no room to replace its highest workers, it does without them for now."""
        stuck = workload.wait and workload.wait.reason is not Reason.WAITING_FOR_ROOM
        if not (stuck and workload.resizable):
            return 0
        highest = max(workload.seats, default=0)
        return next((n for n in workload.demand.sizes if highest < n < workload.target), 0)

    def _rescaling(self, gang: Gang) -> None:
        rescale = self.status.rescale
        assert rescale is not None
        if self.rescaler(gang).advance(rescale, self.refusal):
            if rescale.stops and rescale.cause == "Evacuate" and not self.spec.suspend:
                how = "stopped without saving" if rescale.failure else "saved its state"
                self.restart("Evacuation", f"it has {how}, to leave a node")
            elif rescale.stops:
                self.stop_for(rescale.beneficiary)
            else:
                self.settle(gang, rested=rescale.cause == "Evacuate" and not rescale.failure)

    def _holding_room(self) -> Gang | None:
        """What can happen in any phase that has pods. Returns the gang if the run goes on."""
        if (gang := self.gang or self.adopt()) is None:
            return None
        if self.assessment.demand:
            self.ledger.amend(gang.workload, self._within_guarantee(self.assessment.demand))
        if any(pod.refused for pod in gang.pods.values()):  # a rival's arrival wakes nobody
            self.record.passed(self.record.now, RECHECK_SECONDS)
        phase = self.status.phase
        if self.spec.launcher:
            verdicts.judge_launched(self, gang)
        else:
            verdicts.judge_plain(self, gang)
        if self.status.inquest_time:
            return None
        if self.status.phase is phase and phase is not Phase.STARTING:
            self._evacuate(gang)
        saving = self.status.rescale is not None and self.status.rescale.stops
        newcomer = gang.workload.evicted_for
        if self.status.phase is phase and (self.spec.suspend or newcomer) and not saving:
            if newcomer:
                self.record.event("Preempted", f"evicted for {newcomer}", warning=True)
            if self.runtime.saves and phase is not Phase.STARTING:
                self.rescaler(gang).begin(0, "Preempt" if newcomer else "Suspend", newcomer)
            else:
                self.stop_for(newcomer)
        return gang if self.status.phase is phase else None

    def _evacuate(self, gang: Gang) -> None:
        status, record = self.status, self.record
        size = status.target_replicas
        evacuation = Evacuation(self.runtime, status, gang, self.ledger.cluster, record)
        move = evacuation.move(size) if size else None
        self.held = evacuation.held_members(size, self.context.disruption.drain_hold_seconds)
        if move is None:
            return
        record.event("Evacuating", move.why)
        if not self.spec.launcher:
            verdicts.replace_workers(self, gang, move.members, "Evacuation", move.why)
        elif move.size:
            self.ledger.shrink(
                gang.workload, move.size, record.now + self.spec.rescale_timeout_seconds
            )
            self.rescaler(gang).begin(move.size, "Evacuate")
        elif self.runtime.saves:
            self.rescaler(gang).begin(0, "Evacuate")
        else:
            self.restart("PodLoss", move.why)

    def _within_guarantee(self, demand: WorkloadSpec) -> WorkloadSpec:
        """Raising the minimum of a job that has borrowed room must not make that room its own."""
        firm = self.status.firm_replicas or demand.minimum
        if demand.elastic and not demand.preemptible and firm < demand.minimum:
            size = min(demand.minimum, self.status.target_replicas)
            kept = {r: n * (size - firm) for r, n in demand.worker.footprint.requests.items()}
            if size > firm and self.ledger.cluster.queues.firm_objection(demand.queue, kept):
                return replace(demand, sizes=(firm, *demand.sizes))
        self.status.firm_replicas = demand.minimum
        return demand

    def _say_if_outside_bounds(self, workload: Workload) -> None:
        """After an edit that it cannot follow, or not yet."""
        size = workload.target
        if workload.demand.minimum < self.spec.sizes[0]:
            message = (
                f"it can still be shrunk to {workers(workload.demand.minimum)}: the new minimum is "
                f"beyond the guarantee of the Queue {workload.demand.queue}"
            )
            self.record.condition("Rescaling", False, "OutsideBounds", message)
        elif size in workload.demand.sizes:
            shown = self.status.condition("Rescaling")
            if shown and shown.reason == "OutsideBounds":
                self.record.condition("Rescaling", False, "WithinBounds", f"at {workers(size)}")
        elif not workload.resizable:
            message = f"it cannot rescale, so it keeps {workers(size)} until its next start"
            self.record.condition("Rescaling", False, "OutsideBounds", message)
        elif workload.wait:
            message = f"below minReplicas: it {workload.wait.message}"
            self.record.condition("Rescaling", False, "OutsideBounds", message)

    def _past_deadline(self) -> bool:
        start, limit = self.status.start_time, self.spec.active_deadline_seconds
        return bool(start and limit and not self.spec.suspend and self.record.passed(start, limit))
