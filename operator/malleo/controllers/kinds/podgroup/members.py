"""Sorts a gang's members by where they stand, once in each pass."""

from collections.abc import Iterable, Mapping

from malleo.api.objects import GATE, SCHEDULER
from malleo.api.podgroup import GroupSpec, GroupStatus
from malleo.controllers.cache.indexes import WorkloadKey
from malleo.controllers.framework.groups import Applicant
from malleo.controllers.framework.step import Step
from malleo.controllers.translate.pod_view import PodState, PodView
from malleo.controllers.translate.policies import PriorityClass
from malleo.scheduling.model.nodes import Allocation
from malleo.scheduling.model.pods import PodInfo
from malleo.scheduling.model.reasons import PendingReason, Reason
from malleo.scheduling.model.selectors import Labels


def is_active(pod: PodView) -> bool:
    return not (pod.terminating or pod.ended or pod.state is PodState.UNMANAGED)


def is_running(pod: PodView) -> bool:
    return pod.state is PodState.RUNNING and pod.crash is None


def index_of(labels: Labels, spec: GroupSpec) -> int:
    text = labels.get(spec.index_label, "") if spec.index_label else ""
    return int(text) if text.isdecimal() else 0


def infos(members: Iterable[Applicant]) -> dict[str, PodInfo]:
    return {each.uid: each.needs.template.pod for each in members}


class Members:
    def __init__(
        self,
        step: Step,
        key: WorkloadKey,
        status: GroupStatus,
        granted: Mapping[str, Allocation],
    ) -> None:
        """`granted` has the allocations of the applicants that are yet to create their pods."""
        self.pods = step.pods
        evicting = set(status.evicting)
        self.placed: list[PodView] = []
        """The pods that have a node, or that the ledger has assumed on one."""
        self.admitted: dict[str, PodInfo] = {}
        """Those pods, and the granted applicants, by UID."""
        pending: list[PodView] = []
        for pod in (p for p in self.pods.values() if is_active(p) and p.uid not in evicting):
            allocation = step.ledger.allocation_of(pod.uid)
            if pod.node or (allocation and allocation.node):
                self.placed.append(pod)
                self.admitted[pod.uid] = (
                    allocation.info if allocation else PodInfo(key.namespace, {})
                )
            else:
                pending.append(pod)

        has_pod = {pod.owner for pod in self.pods.values() if pod.created_by_malleo}
        applicants = step.references.all(step.deps.groups.applicants, key)
        applicants = {uid: each for uid, each in applicants.items() if uid not in has_pod}
        self.granted = {
            uid: allocation
            for uid, allocation in granted.items()
            if uid in applicants and allocation.owner and not allocation.pod_uid
        }
        self.admitted |= {uid: allocation.info for uid, allocation in self.granted.items()}
        needs = step.templates.needs_of(pod for pod in pending if pod.manifest)
        waiting = [each for uid, each in applicants.items() if uid not in self.granted]
        waiting += (
            Applicant(pod.uid, pod.name, pod.created, PriorityClass(pod.priority), needs[pod.uid])
            for pod in pending
            if pod.manifest
        )
        # Shorter names come first, so that web-9 is before web-10.
        self.waiting = sorted(waiting, key=lambda each: (each.created, len(each.name), each.name))

    def objection(self, member: Applicant) -> PendingReason | None:
        """What keeps a waiting member from being placed, however much capacity is free."""
        needs = member.needs
        if needs.obstacle or not needs.delegated or member.uid not in self.pods:
            return needs.obstacle
        if needs.manifest["spec"].get("schedulerName") != SCHEDULER:
            return None
        return PendingReason(
            Reason.INVALID_TEMPLATE,
            f"{member.name} has a claim that only kube-scheduler can bind: replace "
            f"schedulerName: {SCHEDULER} with the scheduling gate {GATE}",
        )

    def ended(self, succeeded: bool) -> list[PodView]:
        pods = (pod for pod in self.pods.values() if pod.ended and not pod.terminating)
        return [pod for pod in pods if (pod.state is PodState.SUCCEEDED) == succeeded]
