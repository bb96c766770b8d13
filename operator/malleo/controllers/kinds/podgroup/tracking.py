"""Decides which of a group's owners must be read, before a pass and after it."""

from collections.abc import Callable, Iterable, Mapping

from malleo.api.objects import GROUP_KEY_ANNOTATION, GROUP_LABEL, Json
from malleo.api.podgroup import GroupStatus
from malleo.controllers.cache.indexes import WorkloadKey
from malleo.controllers.framework.dependencies import Dependencies
from malleo.controllers.framework.step import Step
from malleo.controllers.kinds.podgroup import runs
from malleo.controllers.kinds.podgroup.lifecycle import ENDED, Gang
from malleo.controllers.kinds.podgroup.made import MadeGroup
from malleo.controllers.kinds.podgroup.members import is_active
from malleo.controllers.kinds.podgroup.owners import Owners
from malleo.controllers.translate.pod_view import PodView


class OwnerTracking:
    def __init__(self, deps: Dependencies, key: WorkloadKey, obj: Json | None) -> None:
        self.owners = Owners(deps.cache.owners, key.namespace)
        self.made = MadeGroup.of_object(deps, key, obj) if obj else None
        """None for a group that somebody else has written, or is yet to write."""
        self._deps = deps
        self._key = key
        self._has_object = obj is not None
        self._may_have_been_made = not obj or GROUP_KEY_ANNOTATION in obj["metadata"].get(
            "annotations", ()
        )
        self._sent_away: set[str] = set()

    def prepare(
        self, pods: Mapping[str, PodView], status: GroupStatus, wake: Callable[[], None]
    ) -> bool:
        """Returns False until all that the pass depends on has been read."""
        active, owners = [pod for pod in pods.values() if is_active(pod)], self.owners
        if not self._has_object and not self.made:
            found = filter(None, map(self._deps.cache.pods.memberships.of, pods))
            self.made = next((MadeGroup(self._deps, self._key, each) for each in found), None)
        made = self.made
        relevant = {*map(runs.batch_of, pods.values()), *runs.stored_batches(status)}
        relevant.update([made.owner] if made else ())
        owners.refresh({pod.uid for pod in active}, relevant, wake)
        is_ready = made is None or made.prepare(active, owners, wake)
        if self._has_object and (active or status.phase not in ENDED):
            for owner in runs.to_read_first(pods.values(), status, owners):
                is_ready &= owners.require(owner, 0, wake)
        # A made group that has lost its owner would never get a member's replacement.
        is_ownerless = made.is_disowned if made else self._may_have_been_made
        return not (is_ownerless and self._send_away(active)) and is_ready

    def poll(self, step: Step, gang: Gang, is_short: bool) -> None:
        if self._has_object and (is_short or gang.run.incomplete()):
            self.owners.poll(step, gang.run.to_poll())
        if self.made:
            self.made.poll(step, self.owners, is_short, bool(gang.members.waiting))

    def _send_away(self, pods: Iterable[PodView]) -> bool:
        """Has the group of each member without a label looked for anew, once."""
        strays = [p for p in pods if not p.labels.get(GROUP_LABEL) and p.uid not in self._sent_away]
        for pod in strays:
            self._sent_away.add(pod.uid)
            self._deps.cache.pods.memberships.look_again(pod)
        return bool(strays)
