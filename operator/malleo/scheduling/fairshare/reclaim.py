"""Which other queues a workload may take capacity from. There are three grounds.

Guarantee   Within its queue's guarantee, it shrinks and evicts borrowers of any priority.
Priority    For its minimum, it shrinks and evicts lower priorities. It also shrinks equal ones if
            its own queue uses nothing.
Fairness    It shrinks equal and lower priorities in a queue whose weighted share is higher than
            its own queue's will be. Each such move makes the shares more equal, so the moves end.

Only a guarantee can take another queue below that queue's own guarantee.
"""

from collections.abc import Iterable
from functools import cached_property

from malleo.scheduling.fairshare.tree import Queue, QueueTree
from malleo.scheduling.model.resources import Amounts, plus


class Reclaimer:
    """In the methods, `lead` is by how much the workload's priority exceeds the victim's, and
    `before` and `after` are the usage of the victim's queue around the step in question."""

    def __init__(self, tree: QueueTree, name: str, need: Amounts, for_minimum: bool) -> None:
        self._tree = tree
        self._queue, self._used = tree[name].queue, dict(tree[name].used)
        self._need = need
        self._for_minimum = for_minimum
        self.within_guarantee = self._queue.covers(self._used, need)

    def queues_to_take_from(self, names: Iterable[str], lead: int) -> list[str]:
        """A quick test of whole queues. No step of shrinking or evicting is allowed in the rest."""
        tree = self._tree
        if lead < 0 and not self.within_guarantee:
            return []
        if lead >= 0 and self._outranks(lead):
            return list(names)
        return [
            name
            for name in names
            if (lead >= 0 and tree.weighted_share(name) > self._share)
            or (self.within_guarantee and tree[name].queue.borrows(tree[name].used))
        ]

    def may_shrink(self, other: Queue, lead: int, before: Amounts, after: Amounts) -> bool:
        if self.within_guarantee and other.borrows(before):
            return True
        if lead < 0 or not other.has_its_guarantee(after):
            return False
        return self._outranks(lead) or self._tree.weighted_share_at(other, before) > self._share

    def may_evict(self, other: Queue, lead: int, before: Amounts, after: Amounts) -> bool:
        if self.within_guarantee and other.borrows(before):
            return True
        return self._for_minimum and lead > 0 and other.has_its_guarantee(after)

    def _outranks(self, lead: int) -> bool:
        return self._for_minimum and (lead > 0 or not any(self._used.values()))

    @cached_property
    def _share(self) -> float:
        return self._tree.weighted_share_at(self._queue, plus(self._used, self._need))
