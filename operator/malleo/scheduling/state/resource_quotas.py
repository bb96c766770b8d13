"""ResourceQuotas. Usage is summed here, since a quota's own status lags behind the plan."""

from collections import defaultdict
from dataclasses import dataclass

from malleo.scheduling.model.pods import PodInfo
from malleo.scheduling.model.resources import Amounts
from malleo.scheduling.model.selectors import EVERYTHING, Selector


@dataclass(frozen=True, slots=True)
class Quota:
    name: str
    hard: Amounts
    scopes: Selector = EVERYTHING


class QuotaAccount:
    """The quotas of one namespace, and what the namespace's pods use."""

    def __init__(self) -> None:
        self.quotas: dict[str, Quota] = {}
        # Usage is kept by scopes and not by quota, so that a new quota needs no pass over the pods.
        self._used: defaultdict[frozenset[tuple[str, str]], defaultdict[str, int]]
        self._used = defaultdict(lambda: defaultdict(int))

    def charge(self, pod: PodInfo, times: int) -> None:
        used = self._used[pod.scopes]
        for resource, amount in pod.charges.items():
            used[resource] += amount * times

    def objection(self, pod: PodInfo, count: int = 1) -> str | None:
        """Why that many more such pods would be refused."""
        for quota in self.quotas.values():
            if not quota.scopes.matches(dict(pod.scopes)):
                continue
            covered = [used for key, used in self._used.items() if quota.scopes.matches(dict(key))]
            for resource, hard in quota.hard.items():
                amount = pod.charges.get(resource, 0) * count
                if amount and amount + sum(used[resource] for used in covered) > hard:
                    return f"the ResourceQuota {quota.name} has no more {resource}"
        return None
