"""The cheapest safe way for a job to leave nodes that are going.

A pod that is evicted or deleted stays alive in its grace period, and one on a tainted node until
that goes. A cordon may mean nothing, so for that alone a job moves only to room that is spare.
"""

from dataclasses import dataclass

from malleo.api.jobstatus import JobStatus
from malleo.controllers.framework.step import Record
from malleo.controllers.kinds.elasticjob.pods import Gang
from malleo.controllers.translate.pod_view import State
from malleo.runtimes.runtime import Runtime
from malleo.scheduling.cycle.diagnosis import listed
from malleo.scheduling.model.selectors import CORDON
from malleo.scheduling.placement.node_index import has_room
from malleo.scheduling.state.cluster import Cluster

CORDON_SECONDS = 5
"""An upgrade cordons every node, and the room on the last ones only seems to be spare."""
REVIEW_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Move:
    members: list[int]
    size: int
    """What it shrinks to, or 0 if it must start again."""
    why: str


@dataclass(slots=True)
class Evacuation:
    runtime: Runtime
    status: JobStatus
    gang: Gang
    cluster: Cluster
    record: Record

    def move(self, size: int) -> Move | None:
        """For the members that it has at that size."""
        leaving = [pod.member for pod in self.gang.in_state(size, State.LEAVING)]
        doomed, cordoned = self._on_going_nodes(size)
        if doomed or cordoned:
            self.status.drain_time = self.status.drain_time or self.record.time
        else:
            self.status.drain_time = None
        if leaving and self.runtime.job.spec.launcher and (pod := self.gang.pod(leaving[0])):
            return self._move([*leaving, *doomed], pod.story)
        if not self.record.passed(self.status.retry_time):
            return None
        if members := [member for member in doomed if self._can_leave(member)]:
            return self._move(members, f"the node {self._nodes(members)} is going")
        members = [member for member in cordoned if self._can_leave(member, forced=False)]
        if members and self.record.passed(self.status.drain_time, CORDON_SECONDS):
            if self._has_spare_room(members):
                return self._move(members, f"the node {self._nodes(members)} is cordoned")
            self.record.passed(self.record.now, REVIEW_SECONDS)
        return None

    def held_members(self, size: int, limit: float) -> list[int]:
        """Those that a budget keeps from eviction, as the job would lose its work with them."""
        held = [member for member in self.gang.members(size) if not self._can_leave(member)]
        doomed, cordoned = self._on_going_nodes(size)
        blocking = set(held).intersection([*doomed, *cordoned])
        if not blocking:
            if self.status.condition("BlockingDrain"):
                self.record.condition("BlockingDrain", False, "NoDrain", "it holds up no node")
            return held if limit else []
        where, before = self._nodes(blocking), self.status.condition("BlockingDrain")
        if self.record.passed(self.status.drain_time, limit):
            message = f"after {limit:g} s it no longer holds {where}; an eviction restarts it"
            self.record.condition("BlockingDrain", False, "LimitReached", message)
            return []
        message = f"it cannot save, so it holds up a drain of {where} for at most {limit:g} s"
        if before is None or before.status != "True":
            self.record.event("BlockingDrain", message, warning=True)
        self.record.condition("BlockingDrain", True, "CannotSave", message)
        return held

    def _move(self, members: list[int], why: str) -> Move:
        demand = self.gang.workload.demand
        return Move(members, demand.size_within(min(members)) if demand.elastic else 0, why)

    def _can_leave(self, member: int, forced: bool = True) -> bool:
        demand = self.gang.workload.demand
        is_surplus = demand.elastic and member >= demand.minimum
        return is_surplus or self.runtime.saves or (forced and not demand.fixed)

    def _on_going_nodes(self, size: int) -> tuple[list[int], list[int]]:
        doomed, cordoned, workload = [], [], self.gang.workload
        for member, seat in workload.seats.items():
            if member < size and (node := self.cluster.nodes.get(seat.node or "")):
                if node.going:
                    doomed.append(member)
                elif CORDON in node.taints and workload.demand.shape(member).untolerated((CORDON,)):
                    cordoned.append(member)
        return doomed, cordoned

    def _has_spare_room(self, members: list[int]) -> bool:
        """By a rough count. If that errs, the job waits with first claim to the room."""
        return has_room(self.cluster, self.gang.workload.demand.kinds(members))

    def _nodes(self, members: list[int] | set[int]) -> str:
        return listed(self.gang.workload.seats[member].node or "" for member in members)
