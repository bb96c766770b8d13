"""Turns a gang's waiting members into requests for seats."""

from dataclasses import replace

from malleo.api.objects import GATE, SCHEDULER
from malleo.controllers.cache import references as lookups
from malleo.controllers.cache.cluster_cache import Mirror
from malleo.controllers.members import Member
from malleo.controllers.podgroup.seating import Request
from malleo.scheduling.fairshare.tree import weigh
from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.model.workload import PendingReason, Reason, WorkloadSpec
from malleo.scheduling.placement.filters import unsuitable
from malleo.scheduling.state.ledger import Ledger


class Candidates:
    def __init__(self, waiting: list[Member], mirror: Mirror, ledger: Ledger) -> None:
        self.ready: list[Member] = []
        self.objections: dict[str, PendingReason] = {}
        """What keeps each of the others from being placed, whatever room there is."""
        self._shapes: dict[str, PodTemplateInfo] = {}
        self._ledger = ledger
        # By length first, so that web-9 is before web-10.
        for member in sorted(waiting, key=lambda m: (m.created, len(m.name), m.name)):
            assert member.manifest is not None
            needs = lookups.needs(mirror, member.manifest, member.controller)
            if needs.obstacle:
                self.objections[member.uid] = needs.obstacle
            elif needs.delegated and member.manifest["spec"].get("schedulerName") == SCHEDULER:
                self.objections[member.uid] = PendingReason(
                    Reason.INVALID_TEMPLATE,
                    f"{member.name} has a claim that only kube-scheduler can bind: replace "
                    f"schedulerName: {SCHEDULER} with the scheduling gate {GATE}",
                )
            else:  # a pod that exists has been charged to its quota already
                footprint = needs.shape.footprint
                footprint = replace(footprint, charges={}) if member.exists else footprint
                self._shapes[member.uid] = replace(needs.shape, footprint=footprint)
                self.ready.append(member)

    def quorum(self, count: int, terms: WorkloadSpec) -> Request:
        """Any members make up the minimum, so it is the smallest that have a node to go to."""
        has_choice = count < len(self.ready)
        chosen = sorted(self.ready, key=self._difficulty)[:count] if has_choice else self.ready
        return self._request(chosen, replace(terms, sizes=(count,)))

    def extras(self, terms: WorkloadSpec) -> list[Request]:
        """Members beyond the minimum take room that is free, and displace nobody."""
        everyone = replace(terms, each=tuple(self._shapes[member.uid] for member in self.ready))
        return [
            self._request(
                [self.ready[index] for index in alike],
                replace(terms, sizes=range(1, len(alike) + 1), may_displace=False),
            )
            for _, alike in everyone.kinds(range(len(self.ready)))
        ]

    def _request(self, members: list[Member], terms: WorkloadSpec) -> Request:
        each = tuple(self._shapes[member.uid] for member in members)
        return Request(members, replace(terms, worker=each[0], each=each))

    def _difficulty(self, member: Member) -> tuple[bool, float]:
        shape, ledger = self._shapes[member.uid], self._ledger
        homeless = all(unsuitable(node, shape) for node in ledger.empty_cluster.nodes.values())
        return homeless, ledger.cluster.queues.dominant_share(weigh(shape.footprint.requests))
