"""The adapters of gangs. Malleo binds or ungates their pods, which others create."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial

from malleo.api.objects import GROUP_LABEL, Json, malleo_owner, owner_of, user_of
from malleo.api.podgroup import GroupSpec, GroupStatus
from malleo.controllers.cache.indexes import WorkloadKey
from malleo.controllers.cache.references import not_found
from malleo.controllers.framework.adapter import Actions, Demand, JobAdapter, Stage
from malleo.controllers.framework.dependencies import Dependencies
from malleo.controllers.framework.step import Step
from malleo.controllers.kinds.podgroup import demand
from malleo.controllers.kinds.podgroup.lifecycle import Gang
from malleo.controllers.kinds.podgroup.members import is_active
from malleo.controllers.pods.autoscaler_placeholders import for_nodes, is_hidden
from malleo.controllers.pods.explanations import PodReasons
from malleo.controllers.translate.pod_view import PodState, PodView, is_placed_by_malleo
from malleo.controllers.translate.policies import PriorityClass
from malleo.kube.resources import ELASTIC_JOBS, POD_GROUPS, PODS
from malleo.scheduling.model.nodes import Allocation
from malleo.scheduling.model.podsets import PodId
from malleo.scheduling.model.reasons import PendingReason, Reason
from malleo.scheduling.model.workload import Phase, Workload

PAUSED = PendingReason(Reason.WAITING_FOR_MEMBERS, "placing is paused; see the group's Events")


class PodGroupAdapter(JobAdapter):
    """It also serves the pods that name a group which does not exist, to tell them so."""

    resource = POD_GROUPS
    owns_pods = False
    spec: GroupSpec
    status: GroupStatus

    def __init__(self, deps: Dependencies, key: WorkloadKey, obj: Json | None) -> None:
        super().__init__(deps, key, obj)
        self.spec, self.status = GroupSpec(min_member=1), GroupStatus.read(obj or {})
        self._has_object = obj is not None
        self._asked: demand.Assignment = {}
        self._granted: dict[str, Allocation] = {}
        self._decisions: dict[str, Allocation | PendingReason | None] = {}

    @classmethod
    def key_of_pod(cls, pod: Json) -> WorkloadKey | None:
        group = pod["metadata"].get("labels", {}).get(GROUP_LABEL)
        if not group or owner_of(pod, ELASTIC_JOBS.kind):
            return None
        return WorkloadKey(cls.resource.kind, pod["metadata"]["namespace"], group)

    @classmethod
    def workload_uid(cls, key: WorkloadKey, obj: Json | None) -> str:
        return ":".join(filter(None, ("gang", key.namespace, key.name, key.uid)))

    def update(self, obj: Json) -> None:
        self.spec, self.user = GroupSpec.model_validate(obj["spec"]), user_of(obj)

    def inherited_priority(self, pods: Iterable[PodView]) -> PriorityClass:
        """A gang has the lowest priority of its members, and preempts only if they all may."""
        found = {(pod.priority, pod.may_preempt) for pod in pods if is_active(pod)}
        applicants = self.deps.groups.applicants.of(self.key).values()
        found |= {(each.priority.value, each.priority.may_preempt) for each in applicants}
        return PriorityClass(min(found, default=(0,))[0], all(may for _, may in found))

    @property
    def stage(self) -> Stage:
        if self._gang.members.admitted and self._is_defined:
            return Stage.ADMITTED
        return Stage.FINISHED if self._gang.has_ended else Stage.PENDING

    def observe(self, step: Step) -> None:
        self._gang = gang = Gang(step, self.key, self.spec, self.status, self._granted)
        if self.user is None:
            labelled = (user_of(each.needs.manifest) for each in gang.members.waiting)
            self.user = next(labelled, None)
            step.terms = step.terms._replace(submitter=self.user or self.key.namespace)
        if self._is_defined:
            gang.take_back_refused()
            gang.evict_misplaced()
        if self._has_object:
            gang.enforce_timeout()
        gang.report()
        self._granted = gang.members.granted
        if step.workload and gang.has_ended and not self.status.failed:
            step.ledger.learn(step.workload, step.now)

    def pod_sets(self, step: Step) -> Demand:
        gang, members = self._gang, self._gang.members
        if not self._is_defined:
            return Demand(pending=not_found(self.resource.kind, self.key.name))
        if step.workload and self._is_grant_intact(step, step.workload):
            return Demand(step.workload.spec)  # `start` or `resize` has yet to use the grant.
        ready, pending = [m for m in members.waiting if not members.objection(m)], None
        # Replacements are let in, so that deleting a class or a Queue breaks no running gang.
        if step.obstacle and gang.lacking <= 0:
            ready, pending = [], step.obstacle
        elif step.is_backing_off:
            ready, pending = [], self._reason_for_back_off()
        # A gang that has started takes each replacement as it comes.
        elif gang.lacking > 0 and len(ready) < (1 if members.admitted else gang.lacking):
            ready, pending = [], gang.why_incomplete(len(ready))
        started_at = step.last_transition("Admitted")
        if not self._has_object and members.placed:
            started_at = members.placed[0].created
        asked, self._asked = demand.ask_for(step, members, ready, gang.lacking, started_at)
        return replace(asked, pending=pending)

    def start(self, step: Step, workload: Workload) -> None:
        """Assumes the pods on their nodes. The next `pod_sets` drops the planned allocations."""
        if workload.awaits_holder or workload.tentative:
            return
        for uid, allocation in self._grant(workload).items():
            if uid in self._gang.members.pods:
                step.ledger.assume(uid, allocation.node or "", allocation.device)
            else:
                self._granted[uid] = allocation
            self._asked, step.repeats = {}, True

    def resize(self, step: Step, workload: Workload) -> None:
        self.start(step, workload)
        if workload.phase is Phase.SCALING and self._gang.lacking <= 0:
            step.ledger.settle(workload, step.now)

    def stop(self, step: Step, workload: Workload) -> None:
        step.ledger.withdraw(workload, None)
        self.status.incomplete_time = None
        self._gang.give_up(self._gang.members.placed, {})
        self._asked, self._granted, step.repeats = {}, {}, True

    def explain(
        self, step: Step, pending: PendingReason | None, need_nodes: Collection[PodId]
    ) -> PodReasons:
        members, workload = self._gang.members, step.workload
        if self._gang.lacking > 0 and not self._gang.has_ended:
            step.report_pending(pending)
        if workload and pending and pending.reason is Reason.WAITING_FOR_NODES:
            pending = workload.pending  # Nodes may be asked for on behalf of only some members.
        reasons = {each.uid: members.objection(each) or pending for each in members.waiting}
        for pod, member in self._asked.items():
            reason = pending or (workload.pending_optional.get(pod.set) if workload else None)
            reasons[member.uid] = for_nodes(reason) if reason and pod in need_nodes else reason
        self._decisions = {u: r for u, r in reasons.items() if u not in members.pods}
        return {uid: (members.pods[uid], r) for uid, r in reasons.items() if uid in members.pods}

    def placeholder(self, pod: PodId) -> tuple[str, Callable[[], Json]] | None:
        member = self._asked.get(pod)
        if member is None or not is_hidden(manifest := member.needs.manifest):
            return None
        return f"{self.key.name[:200].rstrip('.-')}-wanted-{member.uid[:13]}", lambda: manifest

    def actions(self, step: Step) -> Actions:
        members = self._gang.members
        del self._gang  # The step refers back to the reconciler, and must not outlive the pass.
        return Actions(
            before_pods=[partial(self._tell_applicants, self._decisions | self._granted)],
            bind=[pod for pod in members.placed if pod.state is PodState.PENDING],
            evict=[members.pods[uid] for uid in self.status.evicting],
        )

    def wants_event(self, reason: str) -> bool:
        return self._has_object

    def release(self) -> None:
        self._asked, self._granted = {}, {}

    @property
    def _is_defined(self) -> bool:
        """Whether the gang's terms are known. They are not for a PodGroup that does not exist."""
        return self._has_object

    def _grant(self, workload: Workload) -> dict[str, Allocation]:
        """What the planner has given to waiting members, by the member's UID."""
        return {self._asked[p].uid: a for p, a in workload.allocations.items() if p in self._asked}

    def _is_grant_intact(self, step: Step, workload: Workload) -> bool:
        """Whether there is a grant, for all that was asked, and no member has gone since."""
        if not (grant := self._grant(workload)) or workload.missing(workload.size):
            return False
        members = self._gang.members
        placed = {a for pod, a in workload.allocations.items() if pod.set == demand.PLACED}
        same_placed = placed == set(demand.placed_allocations(step, members).values())
        return same_placed and grant.keys() <= {each.uid for each in members.waiting}

    def _reason_for_back_off(self) -> PendingReason:
        admitted = self.status.condition("Admitted")
        if admitted and admitted.status == "False" and admitted.reason in set(Reason):
            return PendingReason(Reason(admitted.reason), admitted.message)
        return PAUSED

    async def _tell_applicants(
        self, decisions: dict[str, Allocation | PendingReason | None]
    ) -> None:
        for uid, decision in decisions.items():
            self.deps.groups.decide(uid, decision)


class LonePodAdapter(PodGroupAdapter):
    """A pod that asks for Malleo and names no group. Its status is never stored."""

    resource = PODS

    @classmethod
    def key_of_pod(cls, pod: Json) -> WorkloadKey | None:
        meta = pod["metadata"]
        if (
            malleo_owner(pod)
            or meta.get("labels", {}).get(GROUP_LABEL)
            or not is_placed_by_malleo(pod)
        ):
            return None
        return WorkloadKey(cls.resource.kind, meta["namespace"], meta["name"], meta["uid"])

    def wants_event(self, reason: str) -> bool:
        """The pod gets its pending reasons as a member, and must not get them twice."""
        return reason in ("Preempting", "Preempted", "HolderFailed")

    @property
    def _is_defined(self) -> bool:
        return True
