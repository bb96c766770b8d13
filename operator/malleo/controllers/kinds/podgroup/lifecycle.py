"""A gang's life. It changes the status and the ledger, and does no I/O.

    Pending ──► Scheduling ──► Running ──► Finished, Failed
       ▲            │             │
       └────────────┴─────────────┘   evicted, or not whole in time

The phase is derived from the members, since whoever creates them can add more at any time.
"""

from collections.abc import Iterable

from malleo.api.objects import GATE, SCHEDULER
from malleo.api.podgroup import GroupPhase, GroupSpec, GroupStatus
from malleo.controllers.cache.indexes import WorkloadKey
from malleo.controllers.framework.step import (
    AFTER_LOSS,
    AFTER_REFUSAL,
    AFTER_STALL,
    LEAVING_SECONDS,
    Step,
    counted,
)
from malleo.controllers.kinds.podgroup.members import Members, is_active
from malleo.controllers.translate.pod_view import PodState, PodView
from malleo.scheduling.model.nodes import Allocation
from malleo.scheduling.model.reasons import PendingReason, Reason, listed


class Gang:
    """A gang during one pass."""

    def __init__(
        self,
        step: Step,
        key: WorkloadKey,
        spec: GroupSpec,
        status: GroupStatus,
        granted: dict[str, Allocation],
    ) -> None:
        self._step = step
        self._key = key
        self._spec = spec
        self._status = status
        self._count_members(granted)

    @property
    def lacking(self) -> int:
        """How many more members the minimum needs, which is negative beyond the minimum."""
        return self._spec.min_member - self.members.admitted - self._status.credited

    @property
    def has_ended(self) -> bool:
        idle = not self.members.admitted and not self.members.waiting
        return idle and bool(self._status.succeeded or self._status.failed)

    def take_back_refused(self) -> None:
        """Members that the API server would not bind wait again, after a back-off."""
        step, refused = self._step, {each.name: each.pending for each in self._step.refusals}
        if not (pods := [p for p in self.members.placed if p.name in refused and not p.node]):
            return
        for pod in pods:
            step.ledger.forget(pod.uid)
        step.count_setback(AFTER_REFUSAL)
        refusal = refused[pods[0].name]
        message = f"{pods[0].name} cannot be placed: {refusal.message}"
        self._count_members(self.members.granted)
        if self.lacking > 0:
            step.report_pending(PendingReason(refusal.reason, message))
        else:
            step.event(refusal.reason, message, warning=True)

    def evict_misplaced(self) -> None:
        """Evicts the members that their nodes cannot take after all, so that they are replaced."""
        step = self._step
        if lost := [pod for pod in self.members.placed if step.has_lost_its_place(pod)]:
            names = listed(pod.name for pod in lost)
            step.event("Replacing", f"the room of {names} was lost", warning=True)
            self.give_up(lost, self.members.granted)

    def enforce_timeout(self) -> None:
        status, step, placed = self._status, self._step, self.members.placed
        whole = status.running + status.credited >= self._spec.min_member
        if whole or not self.members.admitted:
            status.incomplete_time = None
            status.setbacks = 0 if whole else status.setbacks
            return
        status.incomplete_time = status.incomplete_time or step.time
        timeout = self._spec.schedule_timeout_seconds
        if not step.set_timer(status.incomplete_time, timeout).expired:
            return
        message = f"not whole after {timeout} s: {self._tally()}"
        # A pin cannot be undone, and nothing would create a pod with no controller again.
        if bare := listed(pod.name for pod in placed if not pod.owner):
            message += f"; room is still held by {bare}, which nothing would make again"
        owned = [pod for pod in placed if pod.owner]
        if count := len(owned) + len(self.members.granted):
            stalled = status.running < self.members.admitted
            pause = step.count_setback(AFTER_STALL if stalled else AFTER_LOSS)
            message += f"; evicting {counted(count, 'member')}, to try again in {pause:g} s"
            status.incomplete_time = None
            self.give_up(owned, {})
            step.report_pending(PendingReason(Reason.WAITING_FOR_MEMBERS, message))
        before = status.condition("Running")
        if count or before is None or before.reason != "TimedOut":
            step.event("TimedOut", message, warning=True)
        step.set_condition("Running", False, "TimedOut", message)

    def give_up(self, pods: Iterable[PodView], still_granted: dict[str, Allocation]) -> None:
        """Evicts the pods that were sent to a node, and lets the others wait again."""
        ledger = self._step.ledger
        for pod in pods:
            if pod.node is None:
                ledger.forget(pod.uid)
                continue
            self._status.evicting.append(pod.uid)
            if allocation := ledger.allocation_of(pod.uid):
                ledger.expect_to_leave([allocation], self._step.now + LEAVING_SECONDS)
        self._count_members(still_granted)

    def report(self) -> None:
        status, step, tally = self._status, self._step, self._tally()
        if self.lacking <= 0 and self.members.admitted:
            if (before := status.condition("Admitted")) is None or before.status != "True":
                step.report_admission(f"admitted with {counted(self.members.admitted, 'member')}")
            step.set_condition("Admitted", True, "Admitted", "enough members have a node")
        if self.has_ended:
            enough = max(status.succeeded, status.credited) >= self._spec.min_member
            status.phase = GroupPhase.FINISHED if enough or not status.failed else GroupPhase.FAILED
            tally = f"{status.succeeded} succeeded and {status.failed} failed"
        elif not self.members.admitted:
            status.phase = GroupPhase.PENDING
        else:
            status.phase = GroupPhase.SCHEDULING if status.incomplete_time else GroupPhase.RUNNING
        before, running = status.condition("Running"), status.phase is GroupPhase.RUNNING
        timed_out = before is not None and before.reason == "TimedOut"
        if (self.members.admitted or before or self.has_ended) and (running or not timed_out):
            step.set_condition("Running", running, status.phase, tally)

    def why_incomplete(self, ready: int) -> PendingReason:
        """For a gang that has too few members to ask for its minimum."""
        step, members, status = self._step, self.members, self._status
        if objection := next(filter(None, map(members.objection, members.waiting)), None):
            return objection
        have = members.admitted + ready + status.credited
        message = f"has {have} of the {counted(self._spec.min_member, 'member')} that it needs"
        if evicting := len(status.evicting):
            message += f"; {counted(evicting, 'earlier member')} still to be evicted"
        if names := listed(p.name for p in members.pods.values() if p.state is PodState.UNMANAGED):
            how = f"schedulerName: {SCHEDULER}, or {GATE} as its only scheduling gate"
            message += f"; to count, {names} needs {how}"
        elif step.references.all(step.cache.quotas, self._key.namespace):
            quotas = step.ledger.cluster.quotas[self._key.namespace]
            for allocation in map(step.ledger.allocation_of, members.pods):
                if allocation and (full := quotas.objection(allocation.info)):
                    message += f", and no more can be made: {full}"
                    return PendingReason(Reason.QUOTA_EXCEEDED, message)
        return PendingReason(Reason.WAITING_FOR_MEMBERS, message)

    def _count_members(self, granted: dict[str, Allocation]) -> None:
        status = self._status
        self.members = members = Members(self._step, self._key, status, granted)
        pods = members.pods
        status.evicting = [uid for uid in status.evicting if uid in pods and is_active(pods[uid])]
        for pod in members.placed:
            if pod.node and not pod.is_bound:
                self._step.ledger.assume(pod.uid, pod.node, pod.device)
        status.running = sum(pod.state is PodState.RUNNING for pod in members.placed)
        status.succeeded, status.failed = len(members.ended(True)), len(members.ended(False))
        if members.admitted or members.waiting:
            kept = status.credited if members.admitted else 0
            status.credited = max(members.succeeded_in_this_batch(), kept)

    def _tally(self) -> str:
        started, needed = self._status.running + self._status.credited, self._spec.min_member
        return f"{started} of the {counted(needed, 'member')} that it needs have started"
