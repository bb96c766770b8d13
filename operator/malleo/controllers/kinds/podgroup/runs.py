"""Tells a gang's runs apart, and judges each by what its owners still have to run.

A batch is the members that one controller has created. A run is the batches that have started
together, such as one Job of a CronJob, or the several Jobs of a JobSet. A run is excused from the
part of the minimum that its batches have completed. A Job with no placed member starts whole,
whether it is new or is being retried, and whether or not another run is under way.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from malleo.api.podgroup import Batch, GroupSpec, GroupStatus
from malleo.controllers.framework.groups import Applicant
from malleo.controllers.kinds.podgroup.members import Members, index_of, is_active
from malleo.controllers.kinds.podgroup.owners import Owners
from malleo.controllers.translate.owners import OwnerState
from malleo.controllers.translate.pod_view import OwnerRef, PodView

BARE = OwnerRef("", "", "", "")
"""Stands for the controller of the pods that have none, and of SharePods."""


def batch_of(pod: PodView | None) -> OwnerRef:
    return (pod and not pod.created_by_malleo and pod.controller) or BARE


def stored_batches(status: GroupStatus) -> dict[OwnerRef, int]:
    batches = status.batches or ()
    return {OwnerRef(b.api_version, b.kind, b.name, b.uid): b.completed for b in batches}


def to_read_first(pods: Collection[PodView], status: GroupStatus, owners: Owners) -> set[OwnerRef]:
    """The Jobs without which the gang cannot be judged. One Job whose pods are all there, or are
    still being created, is not among them."""
    active = {batch_of(pod) for pod in pods if is_active(pod)}
    found = {batch_of(pod) for pod in pods if pod.ended and not pod.terminating}
    stored = stored_batches(status)
    found = {each for each in found if each in stored or each in active}
    found |= {each for each, completed in stored.items() if completed}
    jobs = set(filter(owners.has_completions, active | stored.keys()))
    return set(filter(owners.has_completions, found)) | (jobs if len(jobs) > 1 else set())


class Run:
    def __init__(
        self, spec: GroupSpec, status: GroupStatus, members: Members, owners: Owners, is_made: bool
    ) -> None:
        """`is_made` says that Malleo has made the group for one run, which has every batch."""
        self._spec, self._owners, self._pods = spec, owners, members.pods
        self._placed = Counter(map(batch_of, members.placed))
        self._placed.update(BARE for _ in members.granted)
        self._waiting: defaultdict[OwnerRef, list[Applicant]] = defaultdict(list)
        self._ready: dict[OwnerRef, list[Applicant]] = {}
        for member in members.waiting:
            self._waiting[batch_of(members.pods.get(member.uid))].append(member)
        for batch, own in self._waiting.items():
            ready = (each for each in own if not members.objection(each))
            self._ready[batch] = sorted(
                ready, key=lambda m: index_of(m.needs.template.pod.labels, spec)
            )

        stored, succeeded = stored_batches(status), members.ended(succeeded=True)
        if self._placed and status.batches is None:  # Earlier releases stored only the sum.
            first, *others = self._placed
            of_others = sum(batch_of(pod) in others for pod in succeeded) if others else 0
            stored = {first: max(0, status.credited - of_others)}
        succeeded = [pod for pod in succeeded if not owners.replaces_all(batch_of(pod), is_made)]
        stored = {b: n for b, n in stored.items() if not owners.replaces_all(b, is_made)}
        self._completed = Counter(stored) | Counter(map(batch_of, succeeded))
        self.batches = self._choose([*stored, *(self._completed if is_made else ())], is_made)
        self.succeeded = [pod for pod in succeeded if batch_of(pod) in self.batches]
        self.credited = sum(map(self._credit, self.batches))

    def store(self, status: GroupStatus) -> None:
        status.credited = self.credited
        status.batches = [
            Batch(**batch._asdict(), completed=self._done(batch))
            for batch in sorted(self.batches)
            if self._done(batch) or self._owners.has_completions(batch)
        ] or None

    def has(self, member: Applicant) -> bool:
        """Whether the waiting member belongs to this run, and not to a further one."""
        return self._includes(batch_of(self._pods.get(member.uid)))

    def for_minimum(self, lacking: int) -> list[Applicant]:
        """The ready members that may make up what the run lacks, its own batches' first."""
        batches = sorted(self._ready, key=lambda batch: not self._includes(batch))
        is_open = not self._placed and not self.credited
        return [
            member
            for batch in batches
            if not self._short_by(batch)
            and (is_open or self._includes(batch) or self._together(batch) <= lacking)
            for member in self._ready[batch]
        ]

    def beyond_minimum(self) -> tuple[list[Applicant], list[tuple[list[Applicant], int]]]:
        """The ready members that can be placed one by one, and each further batch's members with
        how many of them must be placed together."""
        singly, further = list[Applicant](), []
        for batch, ready in self._ready.items():
            if (together := self._together(batch)) <= 1:
                singly += ready
            elif len(ready) >= together:
                further.append((ready, together))
        return singly, further

    def incomplete(self) -> Mapping[OwnerRef, tuple[list[Applicant], int]]:
        """The Jobs that have too few pods to start, each with its members and how many it needs."""
        short = filter(self._short_by, self._waiting)
        return {batch: (self._waiting[batch], self._together(batch)) for batch in short}

    def to_poll(self) -> Iterable[OwnerRef]:
        """The batches that may have fewer pods than their last reading promised."""
        for batch in {*self.batches, *self._waiting}:
            present = self._placed[batch] + len(self._waiting.get(batch, ()))
            if (quorum := self._quorum(batch)) is None or present < quorum:
                yield batch

    def unfinished(self) -> OwnerRef | None:
        """A Job of the run that is still to create pods."""
        return next((batch for batch in sorted(self.batches) if self._quorum(batch)), None)

    def outcome(self) -> OwnerState | None:
        """How the run's Jobs have ended, if they all have, and if that is known."""
        known = [self._owners.progress(batch) for batch in self.batches]
        if any(each and each.state is OwnerState.FAILED for each in known):
            return OwnerState.FAILED
        is_done = known and all(self._quorum(batch) == 0 for batch in self.batches)
        return OwnerState.SUCCEEDED if is_done else None

    def _choose(self, earlier: list[OwnerRef], keeps_all: bool) -> set[OwnerRef]:
        batches = {*earlier, *self._placed}
        if self._waiting and not self._placed:
            whole = (b for b in self._waiting if self._suffices(b) and not self._short_by(b))
            if lead := next(whole, None):
                return {lead}
            retried = (self._waiting.keys() - {BARE}) & batches
            batches = (batches if retried or keeps_all else set()) | (self._waiting.keys() - {BARE})
        # A run that another has overtaken must not excuse that other from its minimum.
        alone = {batch for batch in self._placed if self._suffices(batch)}
        return batches & self._placed.keys() if alone else batches

    def _includes(self, batch: OwnerRef) -> bool:
        return batch in self.batches or not self._owners.has_completions(batch)

    def _suffices(self, batch: OwnerRef) -> bool:
        progress = self._owners.progress(batch)
        return progress is not None and (progress.size or 0) >= self._spec.min_member

    def _done(self, batch: OwnerRef) -> int:
        progress = self._owners.progress(batch)
        return max(self._completed[batch], progress.completed if progress else 0)

    def _quorum(self, batch: OwnerRef) -> int | None:
        """How many of a Job's pods the gang needs now. None unless the batch is known as a Job."""
        if (progress := self._owners.progress(batch)) is None or progress.size is None:
            return None
        left = 0 if progress.has_ended else progress.completions - self._done(batch)
        return max(0, min(self._spec.min_member, progress.size, left))

    def _credit(self, batch: OwnerRef) -> int:
        progress, quorum = self._owners.progress(batch), self._quorum(batch)
        if progress is None or quorum is None:
            return self._done(batch)
        if progress.state is OwnerState.FAILED:
            return 0
        return min(self._spec.min_member, progress.size or 0) - quorum

    def _together(self, batch: OwnerRef) -> int:
        return 1 if self._placed[batch] else self._quorum(batch) or 1

    def _short_by(self, batch: OwnerRef) -> int:
        together = self._together(batch)
        return max(0, together - len(self._ready[batch])) if together > 1 else 0
