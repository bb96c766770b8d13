"""The pods of one run of a job, beside the seats that the ledger holds for them."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from malleo.api.jobstatus import RestartCause
from malleo.controllers.framework.dependencies import Context
from malleo.controllers.framework.step import (
    AFTER_LOSS,
    AFTER_REFUSAL,
    AFTER_STALL,
    LEAVING_SECONDS,
    RECHECK_SECONDS,
    Record,
)
from malleo.controllers.translate.pod_view import JobPod, State
from malleo.runtimes.job import LAUNCHER, Job
from malleo.runtimes.protocol import SILENCE
from malleo.scheduling.cycle.diagnosis import FOR_HOLDER
from malleo.scheduling.model.workload import PendingReason, Reason, Workload
from malleo.scheduling.placement.filters import has_lost_its_node
from malleo.scheduling.preemption.overdue import reclaimed
from malleo.scheduling.state.cluster import Allocation


@dataclass(frozen=True, slots=True)
class Casualty:
    member: int
    uid: str
    cause: RestartCause
    story: str

    @classmethod
    def of(cls, pod: JobPod) -> "Casualty":
        cause: RestartCause = "Silence" if SILENCE in pod.detail else "Failure"
        if pod.state in (State.LOST, State.LEAVING):
            cause = "PodLoss"
        return cls(pod.member, pod.uid, cause, pod.story)

    @property
    def failed(self) -> bool:
        """Whether it is the program's own doing."""
        return self.cause in ("Failure", "Silence")


@dataclass(frozen=True, slots=True)
class Setback:
    """Why pods that were planned will not all start."""

    reason: Reason
    message: str
    pause: float


def is_stranded(pod: JobPod, context: Context, record: Record) -> bool:
    """Whether its node has been down for too long. Nothing there will confirm that it has ended."""
    if pod.node is None:
        return False
    lost_at = context.mirror.node_loss.lost_at(pod.node, record.now)
    return lost_at is not None and record.passed(lost_at)


class Gang:
    def __init__(
        self, job: Job, pods: Iterable[JobPod], context: Context, workload: Workload, record: Record
    ) -> None:
        self._context = context
        self._record = record
        self.workload = workload
        self.pods = {pod.member: pod for pod in pods}
        self._job = job
        self._ledger = context.ledger

    def members(self, size: int) -> range:
        return range(-len(self.workload.demand.fixed), size)

    def pod(self, member: int) -> JobPod | None:
        """The member's pod, but not an earlier one that it is to replace."""
        pod, seat = self.pods.get(member), self.workload.seats.get(member)
        if seat is None:
            return pod if pod and pod.state in (State.SUCCEEDED, State.FAILED) else None
        return pod if pod and seat.pod == pod.uid else None

    def in_state(self, size: int, state: State) -> list[JobPod]:
        pods = (self.pod(member) for member in self.members(size))
        return [pod for pod in pods if pod and pod.state is state]

    def running(self, size: int) -> int:
        return sum(pod.member != LAUNCHER for pod in self.in_state(size, State.RUNNING))

    def addresses(self, size: int) -> list[str] | None:
        """Of the workers, in index order, once all have one."""
        pods = (self.pod(member) for member in range(size))
        found = [pod.address for pod in pods if pod and pod.address]
        return found if len(found) == size else None

    def holdup(self, size: int) -> str | None:
        """What keeps the gang from being whole at that size."""
        if self.workload.awaits_holder:
            return FOR_HOLDER.message
        for stuck in self.in_state(size, State.STUCK):
            return stuck.story
        for member in reversed(self.members(size)):  # the launcher waits for the workers
            if member not in self.workload.finished:
                if (pod := self.pod(member)) is None:
                    return f"{self._job.pod_name(member)} has not started"
                if pod.state is not State.RUNNING:
                    return pod.story
        return None

    def is_down(self, node: str) -> bool:
        return self._context.mirror.node_loss.is_down(node)

    def save_timeout(self, asked: datetime) -> float:
        """For a request that makes room. A guarantee does not wait as long as the job may like."""
        own, limit = (
            self._job.spec.rescale_timeout_seconds,
            self._context.disruption.reclaim_grace_seconds,
        )
        if limit < own and self._record.passed(asked, limit):
            leaving = [seat for seat in self.workload.seats.values() if seat.leaves_by is not None]
            if reclaimed(self._ledger, leaving):
                return limit
            self._record.passed(self._record.now, RECHECK_SECONDS)
        return own

    def casualties(self, size: int, leaving_too: bool = True) -> Iterator[Casualty]:
        for member in self.members(size):
            pod, seat = self.pod(member), self.workload.seats.get(member)
            if pod is None:
                # With no seat, it went while no operator looked.
                if seat.pod if seat else self._job.spec.launcher:
                    uid = seat.pod if seat and seat.pod else ""
                    yield Casualty(member, uid, "PodLoss", f"{self._job.pod_name(member)} is gone")
            elif casualty := self._misfortune(pod, seat, leaving_too):
                yield casualty

    def _misfortune(
        self, pod: JobPod, seat: Allocation | None, leaving_too: bool
    ) -> Casualty | None:
        member, cluster = pod.member, self._ledger.cluster
        # Behind a launcher, a worker has no business ending at all.
        if pod.state is State.SUCCEEDED and (member == LAUNCHER or not self._job.spec.launcher):
            return None
        if is_stranded(pod, self._context, self._record):
            return Casualty(
                member, pod.uid, "NodeLoss", f"{pod.name} was on {pod.node}, which is down"
            )
        if pod.uid in self._context.mirror.refusals.pods:
            return Casualty(member, pod.uid, "PodLoss", pod.story)
        shape = self.workload.demand.shape(member)
        refused = pod.refused and seat is not None and has_lost_its_node(cluster, seat, shape)
        if refused or pod.uid in self._context.mirror.intruders:
            return Casualty(member, pod.uid, "PodLoss", f"{pod.name} has lost the room on its node")
        ended = pod.state in (State.LOST, State.FAILED, State.SUCCEEDED)
        return Casualty.of(pod) if ended or (pod.state is State.LEAVING and leaving_too) else None

    def setback(self, size: int, refusal: PendingReason | None, record: Record) -> Setback | None:
        if refusal:
            return Setback(refusal.reason, refusal.message, AFTER_REFUSAL)
        if (wait := self.workload.wait) and wait.reason is not Reason.WAITING_FOR_ROOM:
            return Setback(
                wait.reason, f"a pod's place was lost, and it {wait.message}", AFTER_LOSS
            )
        for pod in self.in_state(size, State.STUCK):
            if pod.stuck_at < math.inf and record.passed(pod.stuck_at):
                return Setback(Reason.INVALID_TEMPLATE, pod.story, AFTER_STALL)
        return None

    def release(self, members: Iterable[int], now: float) -> None:
        """The reconciler deletes the pods that have no seat."""
        for member in members:
            if member in self.workload.seats:
                self._ledger.release(self.workload, member, now + LEAVING_SECONDS)
