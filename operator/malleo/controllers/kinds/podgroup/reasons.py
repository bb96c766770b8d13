"""Says why a gang, or some of its members, waits for something other than capacity."""

from collections.abc import Sequence

from malleo.api.objects import GATE, SCHEDULER
from malleo.controllers.framework.groups import Applicant
from malleo.controllers.framework.step import Step, counted
from malleo.controllers.kinds.podgroup.lifecycle import Gang
from malleo.controllers.kinds.podgroup.members import infos
from malleo.controllers.kinds.podgroup.runs import batch_of
from malleo.controllers.translate.owners import OwnerState
from malleo.controllers.translate.pod_view import PodState
from malleo.scheduling.model.reasons import PendingReason, Reason, listed

PAUSED = PendingReason(Reason.WAITING_FOR_MEMBERS, "placing is paused; see the group's Events")
ABOVE_MINIMUM = PendingReason(
    Reason.INSUFFICIENT_RESOURCES,
    "its group has its minimum, and grows when there is room and the rescale gap has passed",
)


def for_back_off(gang: Gang) -> PendingReason:
    admitted = gang.status.condition("Admitted")
    if admitted and admitted.status == "False" and admitted.reason in set(Reason):
        return PendingReason(Reason(admitted.reason), admitted.message)
    return PAUSED


def for_too_few(step: Step, gang: Gang, ready: Sequence[Applicant]) -> PendingReason:
    """For a gang whose ready members do not make up its minimum."""
    members, status = gang.members, gang.status
    if objection := next(filter(None, map(members.objection, members.waiting)), None):
        return objection
    batches = {*gang.run.batches, *(batch_of(members.pods.get(m.uid)) for m in members.waiting)}
    owners = [*filter(None, [gang.owner]), *sorted(batches)]
    known = {owner: progress for owner in owners if (progress := gang.owners.progress(owner))}
    if suspended := next((o for o, p in known.items() if p.state is OwnerState.SUSPENDED), None):
        return PendingReason(Reason.SUSPENDED, f"{suspended} is suspended")

    waiting = [each for each in members.waiting if gang.run.has(each)] or ready
    have = len(members.admitted) + max(len(waiting), len(ready)) + status.credited
    message = f"has {have} of the {counted(gang.spec.min_member, 'member')} that it needs"
    if roles := listed(gang.unmet.after(infos(members.waiting)).roles):
        message += f", and too few of the role {roles}"
    elif have >= gang.spec.min_member and (short := list(gang.run.incomplete())):
        message += f", but {short[0]} has yet to create all its pods"
    if evicting := len(status.evicting):
        message += f"; {counted(evicting, 'earlier member')} still to be evicted"
    if obstacle := next((f"{o} {p.obstacle}" for o, p in known.items() if p.obstacle), None):
        message += f"; {obstacle}"
    elif names := listed(p.name for p in members.pods.values() if p.state is PodState.UNMANAGED):
        how = f"schedulerName: {SCHEDULER}, or {GATE} as its only scheduling gate"
        message += f"; to count, {names} needs {how}"
    elif step.references.all(step.cache.quotas, gang.key.namespace):
        quotas = step.ledger.cluster.quotas[gang.key.namespace]
        for allocation in map(step.ledger.allocation_of, members.pods):
            if allocation and (full := quotas.objection(allocation.info)):
                message += f", and no more can be made: {full}"
                return PendingReason(Reason.QUOTA_EXCEEDED, message)
    return PendingReason(Reason.WAITING_FOR_MEMBERS, message)


def for_incomplete_batches(gang: Gang) -> dict[str, PendingReason]:
    """By the member's UID."""
    reasons: dict[str, PendingReason] = {}
    for batch, (members, together) in gang.run.incomplete().items():
        message = f"{batch} has {len(members)} of the {together} pods that must start together"
        reason = PendingReason(Reason.WAITING_FOR_MEMBERS, message)
        reasons |= {each.uid: reason for each in members}
    return reasons
