"""Queues: what each may use, what it does use, and its share of the cluster."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from malleo.scheduling.model.devices import GPU, WHOLE, WHOLE_GPU
from malleo.scheduling.model.pods import Amounts
from malleo.scheduling.model.selectors import EVERYTHING, Selector

NO_QUEUE = ""
"""Work outside any queue counts as one more, of weight 1 and with no guarantee or limit."""


@dataclass(frozen=True, slots=True)
class Queue:
    name: str
    weight: float = 1
    guarantee: Amounts = field(default_factory=dict)
    limit: Amounts = field(default_factory=dict)
    namespaces: Selector = EVERYTHING

    def covers(self, used: Amounts, more: Amounts) -> bool:
        """Whether that much more is within its guarantee."""
        promised = [resource for resource in self.guarantee if more.get(resource)]
        return bool(promised) and not any(
            used.get(resource, 0) + more[resource] > self.guarantee[resource]
            for resource in promised
        )

    def borrows(self, used: Amounts) -> bool:
        over = (used.get(resource, 0) > amount for resource, amount in self.guarantee.items())
        return not self.guarantee or any(over)

    def is_served(self, used: Amounts) -> bool:
        """Whether it has its guarantee, in the resource that it uses most of."""
        full = (used.get(name, 0) >= amount for name, amount in self.guarantee.items() if amount)
        return not any(self.guarantee.values()) or any(full)


def weigh(requests: Amounts) -> Counter[str]:
    """A pod's requests as a queue counts them."""
    weighed = Counter(requests)
    if whole := weighed[WHOLE_GPU]:
        weighed[GPU] += WHOLE * whole
    return weighed


class QueueTree:
    def __init__(self) -> None:
        self.defined: dict[str, Queue] = {}
        self.capacity: Counter[str] = Counter()
        # Writing to a Counter is three times as slow.
        self.used: defaultdict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
        self._firm: defaultdict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
        """The part of that use which cannot be taken back."""

    def __getitem__(self, name: str) -> Queue:
        return self.defined.get(name) or Queue(name)

    def is_missing(self, name: str) -> bool:
        return name != NO_QUEUE and name not in self.defined

    def charge(self, name: str, requests: Amounts, firm: bool, times: int) -> None:
        used, held = self.used[name], self._firm[name]
        for resource, amount in (weigh(requests) if WHOLE_GPU in requests else requests).items():
            used[resource] += amount * times
            if firm:
                held[resource] += amount * times

    def objection(self, name: str, requests: Amounts, firm: bool) -> str | None:
        """Why the queue may not have one more such pod."""
        if (queue := self.defined.get(name)) is None:
            return None
        if resource := _exceeded(queue.limit, self.used[name], weigh(requests)):
            return f"the Queue {name} is at its limit of {resource}"
        return self.firm_objection(name, requests) if firm else None

    def firm_objection(self, name: str, requests: Amounts) -> str | None:
        if resource := _exceeded(self[name].guarantee, self._firm[name], weigh(requests)):
            return (
                f"the Queue {name} has no more guaranteed {resource}, and may borrow only for "
                "preemptible work and for replicas above a minimum"
            )
        return None

    def dominant_share(self, used: Amounts) -> float:
        shares = (
            amount / total
            for resource, amount in used.items()
            if resource != "pods" and (total := self.capacity[resource])
        )
        return max(shares, default=0)

    def standing(self, name: str, used: Amounts | None = None) -> float:
        """The weighted dominant share: the queue with the lowest is served first."""
        share = self.dominant_share(self.used[name] if used is None else used)
        return round(share / self[name].weight, 12)  # so that equal shares compare as equal

    def pods_until(self, name: str, requests: Amounts, standing: float) -> float:
        """How many more such pods the queue can have before it stands higher than that."""
        share = standing * self[name].weight
        counts = (
            (share * total - self.used[name][resource]) / amount
            for resource, amount in weigh(requests).items()
            if resource != "pods" and (total := self.capacity[resource])
        )
        return min(counts, default=math.inf)


def _exceeded(bounds: Amounts, used: Amounts, more: Counter[str]) -> str | None:
    over = (
        name for name, bound in bounds.items() if more[name] and used[name] + more[name] > bound
    )
    return next(over, None)
