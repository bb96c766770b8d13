"""Other controllers' workloads, as far as this one can shrink them, evict them or wait them out.

The planner treats a shadow as any running workload that is at its maximum. What it decides about
one becomes a plea to the owner, once the room is sure to go to the newcomer.
"""

import math
from dataclasses import dataclass

from malleo.scheduling.cycle.state import Plan
from malleo.scheduling.model.workload import Workload, WorkloadSpec
from malleo.scheduling.partitions.stealing import NodeStealing
from malleo.scheduling.state.ledger import Ledger

ANSWER_SECONDS = 5
"""A plea that shows no effect in this time was refused."""


@dataclass(frozen=True, slots=True)
class RemoteWorkload:
    name: str
    submitted: float
    demand: WorkloadSpec
    """Its largest size is the present one."""
    pods: tuple[tuple[int, str], ...]
    started_at: float
    settled_at: float | None


@dataclass(frozen=True, slots=True)
class PreemptionRequest:
    """A compare-and-swap on the victim's target."""

    victim: str
    size: int
    smaller: int
    """0 to evict it."""
    newcomer: str


class RemoteWorkloads:
    def __init__(self, ledger: Ledger, territory: NodeStealing) -> None:
        self._ledger = ledger
        self._territory = territory
        self._sketches: dict[str, RemoteWorkload] = {}
        self._unsent: dict[str, PreemptionRequest] = {}
        self._sent: dict[str, float] = {}

    @property
    def again_at(self) -> float:
        return min(self._sent.values(), default=math.inf) + ANSWER_SECONDS

    def set(self, uid: str, sketch: RemoteWorkload | None) -> None:
        old = self._sketches.pop(uid, None)
        if sketch:
            self._sketches[uid] = sketch
        if sketch != old or uid not in self._ledger.shadows:
            self._cast(uid)

    def delete(self, uid: str, leaves_by: float) -> None:
        """The workload has been deleted, and its pods will follow."""
        if uid in self._ledger.shadows:
            self._ledger.withdraw(self._ledger.workloads[uid], leaves_by)
        self.set(uid, None)

    def planned(self, plan: Plan) -> None:
        for shadow in plan.changed:
            if shadow.uid in self._ledger.shadows:
                smaller = 0 if shadow.evicted_for else shadow.target
                newcomer = shadow.evicted_for or shadow.shrunk_for or ""
                size = self._sketches[shadow.uid].demand.maximum
                self._unsent[shadow.uid] = PreemptionRequest(shadow.uid, size, smaller, newcomer)

    def review(self, now: float) -> list[PreemptionRequest]:
        """The pleas to send."""
        due = []
        for uid, plea in list(self._unsent.items()):
            name = self._sketches[uid].name
            claimants = [
                workload
                for workload in self._ledger.agenda.expectant
                if workload.promise and name in workload.promise.shrunk | workload.promise.evicted
            ]
            if not claimants:
                self._cast(uid)
            elif all(map(self._territory.has_secured, claimants)):
                due.append(plea)
                self._sent[uid] = now
                del self._unsent[uid]
        for uid in [uid for uid, when in self._sent.items() if when + ANSWER_SECONDS <= now]:
            self._cast(uid)
        return due

    def _cast(self, uid: str) -> None:
        ledger, sketch = self._ledger, self._sketches.get(uid)
        in_vain = self._unsent.pop(uid, None) is not None
        self._sent.pop(uid, None)
        if uid in ledger.shadows:
            old = ledger.workloads[uid]
            if in_vain:
                ledger.revert(old, old.demand.maximum)
            ledger.withdraw(old, None)
        if sketch is None or not all(ledger.allocation_of(pod) for _, pod in sketch.pods):
            return
        shadow = Workload(uid, sketch.name, sketch.submitted, sketch.demand, sketch.demand.maximum)
        shadow.progress.start(sketch.started_at)
        ledger.submit(shadow, sketch.pods)
        ledger.shadows.add(uid)
        if sketch.settled_at is not None:
            ledger.revert(shadow, shadow.target)  # whatever was asked of it, these pods stay
            ledger.settle(shadow, sketch.settled_at)


def heed(ledger: Ledger, plea: PreemptionRequest, now: float) -> Workload | None:
    """On the owner's side. Returns the victim, if it is as the other controller saw it."""
    victim = ledger.workloads.get(plea.victim)
    if victim is None or victim.uid in ledger.shadows or victim.target != plea.size:
        return None
    leaves_by = now + victim.demand.rescale_timeout
    if not plea.smaller and victim.is_evictable:
        ledger.evict(victim, plea.newcomer, leaves_by)
        return victim
    rested = victim.has_surplus and victim.may_shrink_at(now) and not victim.lacks_members
    if not rested or plea.smaller not in victim.demand.sizes:
        return None
    victim.shrunk_for = plea.newcomer
    ledger.shrink(victim, plea.smaller, leaves_by)
    ledger.changed.add(victim)
    return victim
