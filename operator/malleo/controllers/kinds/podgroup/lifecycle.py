"""A gang's life. One pass changes its status and the ledger, and does no I/O.

    Pending ──► Scheduling ──► Running ──► Finished, Failed
       ▲            │             │
       └────────────┴─────────────┘   evicted, or not whole in time

The phase is derived from the members, since whoever makes them can add more at any time.
"""

from collections import Counter
from dataclasses import dataclass, field, replace

from malleo.api.objects import GATE, SCHEDULER
from malleo.api.podgroup import GroupPhase, GroupSpec, GroupStatus
from malleo.controllers.cache import references as lookups
from malleo.controllers.cache.cluster_cache import Mirror
from malleo.controllers.framework.step import (
    AFTER_LOSS,
    AFTER_STALL,
    LEAVING_SECONDS,
    RECHECK_SECONDS,
    Record,
    counted,
)
from malleo.controllers.members import GangKey, Member, Spot, Stage
from malleo.controllers.podgroup.candidates import Candidates
from malleo.controllers.podgroup.seating import NO_SHAPE, Seating
from malleo.controllers.pods.autoscaler_placeholders import for_nodes
from malleo.controllers.translate import pods as translate
from malleo.scheduling.cycle.diagnosis import listed
from malleo.scheduling.model.workload import PendingReason, Reason, WorkloadSpec
from malleo.scheduling.placement.filters import has_lost_its_node
from malleo.scheduling.placement.topology import Topology
from malleo.scheduling.state.ledger import Ledger

_ACTIVE = (Stage.WAITING, Stage.PLACED, Stage.RUNNING)


@dataclass
class Lifecycle:
    key: GangKey
    spec: GroupSpec | None
    """None if the members name a group that does not exist."""
    status: GroupStatus
    members: list[Member]
    binding: dict[str, Spot]
    """The places of members that have a seat and are yet to be bound, by UID."""
    seating: Seating
    ledger: Ledger
    mirror: Mirror
    record: Record
    waits: dict[str, PendingReason | None] = field(default_factory=dict)
    """The outcome: why each member without a seat waits."""
    unmet: list[Member] = field(default_factory=list)
    """And those of them for which an autoscaler is asked for nodes."""
    topology: Topology | None = None
    placed: list[Member] = field(default_factory=list)
    waiting: list[Member] = field(default_factory=list)

    def advance(self) -> None:
        self.binding |= self.seating.collect()
        self._take_stock()
        if newcomer := self.seating.evicted_for:
            self.record.event("Preempted", f"evicted for {newcomer}", warning=True)
            self._give_back(self.placed)
        if self.spec is None:
            self.seating.vacate(None)
            self._refuse(
                PendingReason(Reason.NOT_FOUND, f'there is no PodGroup "{self.key.group}"')
            )
            return
        self._mind_the_pins()
        self._mind_the_time(self.spec)
        terms, obstacle = self._terms(self.spec)
        self._time_the_run()
        self.seating.hold([member.uid for member in self.placed], terms)
        lacking = self.spec.min_member - len(self.placed) - self.status.credited
        if wait := self._seek_seats(self.spec, terms, obstacle, lacking):
            self._refuse(wait)
        if self.spec.provision != "None":
            self.unmet = self.seating.unmet(extras=self.spec.provision == "Max")
            self.waits |= {m.uid: for_nodes(w) for m in self.unmet if (w := self.waits[m.uid])}
        if lacking > 0 and not self._has_ended():
            wait = self.waits[self.unmet[0].uid] if self.unmet else wait
            self.record.wait(wait or self.seating.quorum_wait)
        self._report(self.spec, lacking <= 0)

    def _take_stock(self) -> None:
        status = self.status
        present = {member.uid: member for member in self.members}
        status.evicting = [
            uid for uid in status.evicting if uid in present and present[uid].stage in _ACTIVE
        ]
        for uid in list(self.binding):
            if uid not in present or present[uid].stage is not Stage.WAITING:
                del self.binding[uid]
                if uid not in present or present[uid].node is None:
                    self.ledger.forget(uid)
        evicting = set(status.evicting)
        active = [m for m in self.members if m.stage in _ACTIVE and m.uid not in evicting]
        self.placed = [m for m in active if m.node or m.uid in self.binding]
        self.waiting = [m for m in active if not m.node and m.uid not in self.binding]
        for member in self.placed:
            spot = Spot(member.node, member.device) if member.node else self.binding[member.uid]
            self.ledger.assume(member.uid, spot.node, spot.device)

        stages = Counter(member.stage for member in self.members)
        status.running = sum(member.stage is Stage.RUNNING for member in active)
        status.succeeded, status.failed = stages[Stage.SUCCEEDED], stages[Stage.FAILED]
        # What an earlier Job has left behind must not let a new one start short.
        owners = {m.kin for m in self.placed} | {m.kin or "" for m in self.waiting}
        own = sum(m.stage is Stage.SUCCEEDED and m.kin in owners for m in self.members)
        if active:
            status.credited = max(own, status.credited if self.placed else 0)

    def _mind_the_pins(self) -> None:
        """A member that has lost its room is evicted. A bare pod that is only pinned is left."""
        refused = [member for member in self.placed if member.refused and member.controller]
        seats = ((member, self.ledger.allocation_of(member.uid)) for member in refused)
        lost = [m for m, seat in seats if seat and has_lost_its_node(self.ledger.cluster, seat)]
        lost += (m for m in refused if m.uid in self.mirror.refusals.pods and m not in lost)
        lost += (m for m in self.placed if m.uid in self.mirror.intruders and m not in lost)
        if lost:
            names = listed(member.name for member in lost)
            self.record.event("Replacing", f"the room of {names} was lost", warning=True)
            self.status.evicting += (member.uid for member in lost)
            self._take_stock()
        elif refused:  # a rival's arrival wakes nobody
            self.record.passed(self.record.now, RECHECK_SECONDS)

    def _mind_the_time(self, spec: GroupSpec) -> None:
        status, record = self.status, self.record
        whole = status.running + status.credited >= spec.min_member
        if whole or not self.placed or self.key.lone_pod:
            status.incomplete_time = None
            status.setbacks = 0 if whole else status.setbacks
            return
        status.incomplete_time = status.incomplete_time or record.time
        timeout = spec.schedule_timeout_seconds
        if not record.passed(status.incomplete_time, timeout):
            return
        message = f"not whole after {timeout} s: {self._tally(spec)}"
        # A pin cannot be undone, and nothing would make a bare pod again.
        if bare := listed(member.name for member in self.placed if not member.controller):
            message += f"; room is still held by {bare}, which nothing would make again"
        if owned := [member for member in self.placed if member.controller]:
            stalled = any(member.stage is not Stage.RUNNING for member in self.placed)
            pause = record.setback(AFTER_STALL if stalled else AFTER_LOSS)
            message += f"; evicting {counted(len(owned), 'member')}, to try again in {pause:g} s"
            self._give_back(owned)
            record.wait(PendingReason(Reason.WAITING_FOR_MEMBERS, message))
        before = status.condition("Running")
        if owned or before is None or before.reason != "TimedOut":
            record.event("TimedOut", message, warning=True)
        record.condition("Running", False, "TimedOut", message)

    def _time_the_run(self) -> None:
        if not self.placed:
            self.seating.end_run(self.record.now, self._has_ended() and not self.status.failed)
        elif self.seating.progress.started_at is None:  # under an earlier operator
            began = self.record.since("Admitted").timestamp()
            if self.key.lone_pod:
                began = self.placed[0].created
            self.seating.progress.start(min(began, self.record.now))

    def _give_back(self, members: list[Member]) -> None:
        self.status.incomplete_time = None
        for member in members:
            if member.node:
                self.status.evicting.append(member.uid)
            else:
                del self.binding[member.uid]
                self.ledger.forget(member.uid)
        self.seating.hold(
            self.status.evicting, WorkloadSpec(NO_SHAPE, (), queue=self.status.queue or "")
        )
        self.seating.vacate(self.record.now + LEAVING_SECONDS)
        self._take_stock()

    def _terms(self, spec: GroupSpec) -> tuple[WorkloadSpec, PendingReason | None]:
        """What all its entries in the ledger have in common, and what is missing for them."""
        members = self.placed + self.waiting
        priority = min((member.priority for member in members), default=0)
        may_displace, no_class = all(member.may_preempt for member in members), None
        if spec.priority_class_name:
            found, no_class = lookups.priority_class(self.mirror, spec.priority_class_name)
            priority = found.get("value", self.status.priority or 0)
            may_displace = found.get("preemptionPolicy") != "Never"
        self.status.priority = priority
        queue, no_queue = lookups.queue(self.ledger, self.key.namespace, spec.queue)
        self.record.queue(queue, no_queue)
        if topology := translate.topology(spec.topology):
            seats = (self.ledger.allocation_of(member.uid) for member in self.placed)
            anchors = topology.values_of(self.ledger.cluster, (seat.node for seat in seats if seat))
            self.topology = replace(topology, anchors=anchors)
        terms = WorkloadSpec(
            NO_SHAPE,
            sizes=(),
            priority=priority,
            queue=queue,
            may_displace=may_displace,
            preemptible=spec.preemptible,
            elastic=False,
            rescale_timeout=LEAVING_SECONDS,
            estimate=spec.expected_runtime_seconds,
            submitter=self.seating.user or self.key.namespace,
            topology=self.topology,
        )
        # Replacements are let in, so that deleting a class or a Queue breaks no running gang.
        depleted = self.placed and len(self.placed) + self.status.credited < spec.min_member
        return terms, None if depleted else no_class or no_queue

    def _seek_seats(
        self, spec: GroupSpec, terms: WorkloadSpec, obstacle: PendingReason | None, lacking: int
    ) -> PendingReason | None:
        """Asks the planner for the waiting members, or says why not."""
        if obstacle:
            return obstacle
        if not self.record.passed(self.status.retry_time):
            admitted = self.status.condition("Admitted")
            if admitted and admitted.status == "False" and admitted.reason in set(Reason):
                return PendingReason(Reason(admitted.reason), admitted.message)
            return PendingReason(
                Reason.WAITING_FOR_MEMBERS, "placing is paused; see the group's Events"
            )
        candidates = Candidates(self.waiting, self.mirror, self.ledger)
        ready = len(candidates.ready)
        if lacking <= 0:
            self.waits = self.seating.ask_for_extras(candidates.extras(terms))
        # A gang that has started takes each replacement as it comes.
        elif ready >= (1 if self.placed else lacking):
            request = candidates.quorum(
                min(lacking, ready), replace(terms, replaces=bool(self.placed))
            )
            self.seating.ask_for_quorum(request, self.record.was_owed_room)
            self.waits = {member.uid: self.seating.quorum_wait for member in self.waiting}
        else:
            return next(iter(candidates.objections.values()), self._lacks_members(spec, ready))
        self.waits |= candidates.objections
        return None

    def _refuse(self, wait: PendingReason) -> None:
        self.seating.ask_for_nothing()
        self.waits = {member.uid: wait for member in self.waiting}

    def _lacks_members(self, spec: GroupSpec, ready: int) -> PendingReason:
        have = len(self.placed) + ready + self.status.credited
        message = f"has {have} of the {counted(spec.min_member, 'member')} that it needs"
        if evicting := len(self.status.evicting):
            message += f"; {counted(evicting, 'earlier member')} still to be evicted"
        if outside := listed(m.name for m in self.members if m.stage is Stage.OUTSIDE):
            how = f"schedulerName: {SCHEDULER}, or {GATE} as its only scheduling gate"
            return PendingReason(
                Reason.WAITING_FOR_MEMBERS, f"{message}; to count, {outside} needs {how}"
            )
        quotas = self.ledger.cluster.quotas[self.key.namespace]
        for member in self.placed + self.waiting:
            seat = self.ledger.allocation_of(member.uid)
            if seat and (full := quotas.objection(seat.footprint)):
                return PendingReason(
                    Reason.QUOTA_EXCEEDED, f"{message}, and no more can be made: {full}"
                )
        return PendingReason(Reason.WAITING_FOR_MEMBERS, message)

    def _has_ended(self) -> bool:
        status = self.status
        return not self.placed and not self.waiting and bool(status.succeeded or status.failed)

    def _report(self, spec: GroupSpec, admitted: bool) -> None:
        status, record, tally = self.status, self.record, self._tally(spec)
        if admitted and self.placed:
            before = status.condition("Admitted")
            record.condition("Admitted", True, "Admitted", "enough members have a node")
            if before is None or before.status != "True":
                record.event("Admitted", f"admitted with {counted(len(self.placed), 'member')}")
                record.mind_topology(self.topology, self.ledger.cluster)
        if self._has_ended():
            done = max(status.succeeded, status.credited) >= spec.min_member or not status.failed
            status.phase = GroupPhase.FINISHED if done else GroupPhase.FAILED
            tally = f"{status.succeeded} succeeded and {status.failed} failed"
        elif not self.placed:
            status.phase = GroupPhase.PENDING
        else:
            status.phase = GroupPhase.SCHEDULING if status.incomplete_time else GroupPhase.RUNNING
        before = status.condition("Running")
        running = status.phase is GroupPhase.RUNNING
        timed_out = before is not None and before.reason == "TimedOut"
        if (self.placed or before or self._has_ended()) and (running or not timed_out):
            record.condition("Running", running, status.phase, tally)

    def _tally(self, spec: GroupSpec) -> str:
        running = self.status.running + self.status.credited
        return f"{running} of the {counted(spec.min_member, 'member')} that it needs have started"
