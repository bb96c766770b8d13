"""What one gang knows of its members' owners, and when it reads them again.

Nothing announces a change of an owner, but most changes soon show in the owner's pods. So an owner
is mostly read again while the gang is short of members: soon after the members last changed, and
then ever more rarely.
"""

import time
from collections.abc import Callable, Collection, Iterable

from malleo.controllers.cache.owners import OwnerCache, Reading
from malleo.controllers.framework.step import Step
from malleo.controllers.translate.owners import Progress
from malleo.controllers.translate.pod_view import OwnerRef

SOON, RARELY = (0.5, 30), (300, 300)
"""The shortest and the longest pause between readings, in seconds."""
IDLE_SECONDS = 600
"""A gang with no members stops reading after this long."""


class Owners:
    def __init__(self, cache: OwnerCache, namespace: str) -> None:
        self.readings: dict[OwnerRef, Reading] = {}
        self._cache = cache
        self._namespace = namespace
        self._due: dict[OwnerRef, float] = {}
        self._members: Collection[str] = ()
        self._changed_at = time.time()

    def progress(self, owner: OwnerRef | None) -> Progress | None:
        return self.readings[owner].progress if owner in self.readings else None

    def has_completions(self, owner: OwnerRef | None) -> bool:
        """Whether the owner has a finite amount of work, as a Job does."""
        rule = self._cache.rule_for(owner)
        return rule is not None and rule.completions is not None

    def replaces_all(self, owner: OwnerRef, in_made_group: bool) -> bool:
        """A rule that is for some objects of a kind only says nothing of other groups' members."""
        rule = self._cache.rule_for(owner)
        return rule is not None and rule.replaces_all and (in_made_group or not rule.labels)

    def require(self, owner: OwnerRef, since: float, wake: Callable[[], None]) -> bool:
        """Returns False if a reading that is so recent is still to come."""
        known = self.readings.get(owner)
        if (known and known.began >= since) or not self._cache.rule_for(owner):
            return True
        if reading := self._cache.read(self._namespace, owner, since, wake):
            self.readings[owner] = reading
        return reading is not None

    def refresh(
        self, members: Collection[str], owners: Collection[OwnerRef], wake: Callable[[], None]
    ) -> None:
        """Call this before each pass, with the active members' UIDs and the owners that matter."""
        if members != self._members:
            self._members, self._changed_at = members, time.time()
        self.readings = {owner: each for owner, each in self.readings.items() if owner in owners}
        self._due = {
            owner: due
            for owner, due in self._due.items()
            if owner in owners and not self.require(owner, due, wake)
        }

    def poll(
        self, step: Step, owners: Iterable[OwnerRef], pauses: tuple[float, float] = SOON
    ) -> None:
        if not self._members and step.now > self._changed_at + IDLE_SECONDS:
            return
        for owner in owners:
            if owner in self._due or not self._cache.rule_for(owner):
                continue
            last = max(
                self.readings[owner].began if owner in self.readings else 0, self._changed_at
            )
            due = last + min(max(last - self._changed_at, pauses[0]), pauses[1])
            if step.set_timer(due).expired:
                self._due[owner] = due
                step.wake()
