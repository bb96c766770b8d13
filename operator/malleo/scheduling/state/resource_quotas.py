"""ResourceQuotas. Use is summed here, since a quota's own status lags behind the plan."""

from collections import Counter
from dataclasses import dataclass

from malleo.scheduling.model.pods import Amounts, PodInfo
from malleo.scheduling.model.selectors import EVERYTHING, Selector


@dataclass(frozen=True, slots=True)
class Quota:
    name: str
    hard: Amounts
    scopes: Selector = EVERYTHING


class QuotaAccount:
    """The quotas of one namespace, and what its pods use."""

    def __init__(self) -> None:
        self.quotas: dict[str, Quota] = {}
        # By scopes, not by quota, so that a new quota needs no pass over the pods.
        self._used: dict[frozenset[tuple[str, str]], Counter[str]] = {}

    def charge(self, pod: PodInfo, times: int) -> None:
        if not pod.charges:
            return
        if (used := self._used.get(pod.scopes)) is None:
            used = self._used[pod.scopes] = Counter()
        for resource, amount in pod.charges.items():
            used[resource] += amount * times

    def objection(self, pod: PodInfo) -> str | None:
        """Why one more such pod would be refused."""
        for quota in self.quotas.values():
            if not quota.scopes.matches(dict(pod.scopes)):
                continue
            covered = [used for key, used in self._used.items() if quota.scopes.matches(dict(key))]
            for resource, hard in quota.hard.items():
                amount = pod.charges.get(resource, 0)
                if amount and amount + sum(used[resource] for used in covered) > hard:
                    return f"the ResourceQuota {quota.name} has no more {resource}"
        return None
