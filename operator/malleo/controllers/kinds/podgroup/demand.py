"""Turns a gang's members into the pod sets of one workload.

The members that have their nodes form one set. If the gang is below its minimum, the members that
it lacks follow, in a set for each template. Otherwise, all waiting members are optional.
"""

from collections.abc import Hashable, Sequence

from malleo.controllers.framework.adapter import Demand
from malleo.controllers.framework.groups import Applicant
from malleo.controllers.framework.step import Step
from malleo.controllers.kinds.podgroup.members import Members
from malleo.scheduling.model.nodes import Allocation
from malleo.scheduling.model.podsets import PodId, PodSet, group_by_template
from malleo.scheduling.model.resources import as_queue_usage
from malleo.scheduling.placement.filters import unsuitable

PLACED = "placed"

Assignment = dict[PodId, Applicant]
"""Which waiting member each pod of the workload stands for."""


def placed_allocations(step: Step, members: Members) -> dict[PodId, Allocation]:
    found = [step.ledger.allocation_of(pod.uid) for pod in members.placed]
    own = [each for each in found if each and each.owner in (None, step.uid)]
    if len(own) < len(found):
        step.poll()  # A pod has changed groups, and its former group has yet to release it.
    return {PodId(PLACED, n): each for n, each in enumerate([*own, *members.granted.values()])}


def ask_for(
    step: Step, members: Members, ready: Sequence[Applicant], lacking: int, started_at: float
) -> tuple[Demand, Assignment]:
    """`ready` are the waiting members to ask for, and `lacking` how many the minimum needs."""
    allocations, assignment = placed_allocations(step, members), Assignment()

    def pod_sets(prefix: str, chosen: Sequence[Applicant]) -> list[PodSet]:
        sets = []
        for number, group in enumerate(group_by_template(m.needs.template for m in chosen)):
            alike = [chosen[position] for position in group]
            sets.append(PodSet.of(f"{prefix}-{number}", [m.needs.template for m in alike]))
            assignment.update(zip(sets[-1].ids(len(alike)), alike, strict=True))
        return sets

    sets = [PodSet.running(PLACED, [a.info for a in allocations.values()])] if allocations else []
    optional = pod_sets("optional", ready) if sets and lacking <= 0 else []
    if not sets or lacking > 0:
        sets += pod_sets("needed", _easiest(step, ready, max(lacking, 1)))
    if not sets:
        return Demand(), {}
    may_preempt = step.terms.may_preempt and (lacking > 0 or bool(allocations))
    spec = step.terms.spec(sets, optional=tuple(optional), may_preempt=may_preempt)
    size = spec.minimum if allocations else 0
    return Demand(spec, allocations=allocations, size=size, started_at=started_at), assignment


def _easiest(step: Step, ready: Sequence[Applicant], count: int) -> Sequence[Applicant]:
    """Any members make up the minimum, so the smallest that some node suits are chosen."""
    if count >= len(ready):
        return ready
    queues, nodes = step.ledger.cluster.queues, step.ledger.empty_cluster.nodes.values()
    templates = {each.needs.template.fit_key: each.needs.template for each in ready}
    difficulty: dict[Hashable, tuple[bool, float]] = {
        key: (
            all(unsuitable(node, template) for node in nodes),
            queues.dominant_share(as_queue_usage(template.pod.requests)),
        )
        for key, template in templates.items()
    }
    return sorted(ready, key=lambda each: difficulty[each.needs.template.fit_key])[:count]
