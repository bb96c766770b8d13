"""Where a workload with no pod yet applies to the group that admits it, as a SharePod does.

The applicant's reconciler writes the application. The group's reconciler writes the decision, after
it has stored its own status. The applicant then creates its pod, which is an ordinary member.
"""

from typing import NamedTuple

from malleo.controllers.cache.indexes import Index, Subscriptions, WorkloadKey
from malleo.controllers.cache.references import PodNeeds
from malleo.controllers.translate.policies import PriorityClass
from malleo.scheduling.model.nodes import Allocation
from malleo.scheduling.model.reasons import PendingReason


class Applicant(NamedTuple):
    """A member that needs an allocation."""

    uid: str
    name: str
    created: float
    priority: PriorityClass
    needs: PodNeeds


class GroupAdmission:
    def __init__(self, subscriptions: Subscriptions) -> None:
        self.applicants = Index[WorkloadKey, Applicant](subscriptions)
        """By the group's key."""
        self.decisions = Index[str, Allocation | PendingReason](subscriptions)
        """By the applicant's UID."""

    def decide(self, uid: str, decision: Allocation | PendingReason | None) -> None:
        if decision is not None and self.applicants.get(uid):
            self.decisions.put(uid, decision, uid)

    def withdraw(self, uid: str) -> None:
        self.applicants.remove(uid)
        self.decisions.remove(uid)
