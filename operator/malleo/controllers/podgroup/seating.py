"""A gang's entries in the ledger.

Waiting members ask for seats through requests: one for all that the minimum needs, or else one for
each kind of further member. A request that is granted is withdrawn, and its pods join the gang's
resident workload, which holds the seats and is what an eviction takes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from malleo.controllers.members import Member, Spot
from malleo.controllers.pods.autoscaler_placeholders import lacks_nodes
from malleo.scheduling.cycle.diagnosis import FOR_HOLDER, FOR_TITLES
from malleo.scheduling.devices.shared_gpu import memory_of
from malleo.scheduling.model.pods import PodInfo, PodTemplateInfo
from malleo.scheduling.model.progress import Progress
from malleo.scheduling.model.workload import Nomination, PendingReason, Workload, WorkloadSpec
from malleo.scheduling.placement.gang import affordable
from malleo.scheduling.state.ledger import Ledger

NO_SHAPE = PodTemplateInfo(PodInfo("", {}))
QUORUM = "quorum"


@dataclass(frozen=True, slots=True)
class Request:
    members: Sequence[Member]
    demand: WorkloadSpec


class Seating:
    def __init__(self, ledger: Ledger, uid: str, name: str) -> None:
        self.submitted = 0.0
        self.user: str | None = None
        self.progress = Progress()
        self._admitted: Workload | None = None
        """The request with which its present run began."""
        self._ledger = ledger
        self._uid = uid
        self._name = name
        self._requests: dict[str, tuple[Workload, Sequence[Member]]] = {}

    @property
    def evicted_for(self) -> str | None:
        resident = self._ledger.workloads.get(self._uid)
        return resident.evicted_for if resident else None

    @property
    def quorum_wait(self) -> PendingReason | None:
        return _wait_of(self._requests[QUORUM][0]) if QUORUM in self._requests else None

    def unmet(self, extras: bool) -> list[Member]:
        """The waiting members that more nodes would let in."""
        found: list[Member] = []
        for label, (workload, members) in self._requests.items():
            if (extras or label == QUORUM) and lacks_nodes(workload.wait):
                allowed = affordable(self._ledger.cluster, workload.demand, range(len(members)))
                found += members[: len(allowed)] if len(allowed) >= workload.demand.minimum else []
        return found

    def collect(self) -> dict[str, Spot]:
        """What the planner has granted, by pod UID. The pods count there from now on."""
        ledger, granted = self._ledger, {}
        for label, (workload, members) in list(self._requests.items()):
            if workload.missing(workload.target):  # a holder failed, so it starts over
                self._withdraw(label)
            elif workload.target and not (workload.awaits_holder or workload.tentative):
                seats = [(members[index], seat) for index, seat in workload.seats.items()]
                self._withdraw(label)
                if label == QUORUM and not workload.demand.replaces:
                    self._admitted, self.progress = workload, workload.progress
                for member, seat in seats:
                    spot = Spot(seat.node or "", seat.device, memory_of(ledger.cluster, seat))
                    granted[member.uid] = spot
                    if member.exists:
                        ledger.assume(member.uid, spot.node, spot.device)
                    else:
                        ledger.assume_made(member.uid, seat)
        return granted

    def hold(self, pods: Sequence[str], terms: WorkloadSpec) -> None:
        """Makes exactly those pods the gang's residents."""
        resident = self._ledger.workloads.get(self._uid)
        demand = replace(terms, sizes=(len(pods),))
        held = {seat.pod for seat in resident.seats.values()} if resident else set()
        if resident and held == set(pods):
            self._ledger.amend(resident, demand)
            return
        self.vacate(None)
        if pods:
            resident = Workload(self._uid, self._name, self.submitted, demand, len(pods))
            resident.progress = self.progress
            resident.estimate = self._admitted.estimate if self._admitted else None
            self._ledger.submit(resident, enumerate(pods))

    def end_run(self, now: float, succeeded: bool) -> None:
        if succeeded and self._admitted:
            self._ledger.learn(self._admitted, now)
        self._admitted, self.progress = None, Progress()

    def vacate(self, leaves_by: float | None) -> None:
        if resident := self._ledger.workloads.get(self._uid):
            self._ledger.withdraw(resident, leaves_by)

    def ask_for_quorum(self, request: Request, owed: bool) -> None:
        self._ask({QUORUM: request}, owed)

    def ask_for_extras(self, requests: Sequence[Request]) -> dict[str, PendingReason | None]:
        """Returns why each of their members waits, if that is known yet."""
        self._ask({f"extra-{number}": request for number, request in enumerate(requests)})
        return {m.uid: _wait_of(each) for each, members in self._requests.values() for m in members}

    def ask_for_nothing(self) -> None:
        self._ask({})

    def _ask(self, requests: dict[str, Request], owed: bool = False) -> None:
        for label in self._requests.keys() - requests.keys():
            self._withdraw(label)
        for label, request in requests.items():
            workload, members = self._requests.get(label, (None, ()))
            if workload and workload.target and Request(members, workload.demand) != request:
                self._withdraw(label)  # its seats await a holder, and were found for other pods
            if label in self._requests:
                workload = self._requests[label][0]
                self._ledger.amend(workload, request.demand)
            else:
                uid = f"{self._uid}/{label}"
                workload = Workload(uid, self._name, self.submitted, request.demand)
                workload.promise = Nomination() if owed else None
                self._ledger.submit(workload)
            self._requests[label] = workload, request.members

    def _withdraw(self, label: str) -> None:
        self._ledger.withdraw(self._requests.pop(label)[0], None)


def _wait_of(request: Workload) -> PendingReason | None:
    if request.tentative:
        return FOR_TITLES
    return FOR_HOLDER if request.awaits_holder else request.wait
