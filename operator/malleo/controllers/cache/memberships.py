"""Finds the group of a pod that has no label to name one, by following the pod's owners.

Nothing is written to the pod for this. It counts as a lone pod that must wait until its owners have
been read, and then moves to its group's key. Its binding records the group in an annotation, so a
later operator reads no owner for it.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from malleo.api import group_annotations
from malleo.api.group_annotations import MIN_MEMBERS, BadAnnotation
from malleo.api.objects import Json
from malleo.api.owners import Rule, Rules
from malleo.controllers.cache.indexes import Index, Subscriptions, WorkloadKey
from malleo.controllers.cache.owners import MALFORMED, OwnerCache, Reading, Trouble
from malleo.controllers.translate import owners as translate
from malleo.controllers.translate.owners import GroupKey
from malleo.controllers.translate.pod_view import OwnerRef, PodState, PodView, controller_of
from malleo.kube.events import Recorder
from malleo.kube.resources import POD_GROUPS, PODS
from malleo.scheduling.model.reasons import PendingReason, Reason

MOST_OWNERS = 8
SHORTEST_RETRY, LONGEST_RETRY = 0.5, 30
READING = PendingReason(Reason.WAITING_FOR_MEMBERS, "its owners are being read, to find its group")


@dataclass(frozen=True, slots=True)
class Membership:
    owner: OwnerRef
    key: GroupKey
    found_at: float = field(default_factory=time.time, compare=False)

    @property
    def group(self) -> str:
        return translate.group_name(self.owner, self.key)


class _Stop(Exception):
    """The search cannot go on for now."""

    def __init__(self, reason: PendingReason) -> None:
        self.reason = reason


@dataclass(eq=False, slots=True)
class _Search:
    pod: Json
    alone: WorkloadKey
    since: float
    """Readings that failed before this time are made again."""
    tries: int = 0


class Memberships:
    def __init__(
        self,
        rules: Rules,
        owners: OwnerCache,
        views: Index[WorkloadKey, PodView],
        subscriptions: Subscriptions,
        events: Recorder,
    ) -> None:
        self.obstacles = Index[str, PendingReason](subscriptions)
        """Why a pod is neither in a group nor free to start alone, by the pod's UID."""
        self._rules = rules
        self._owners = owners
        self._views = views
        self._events = events
        self._found: dict[str, tuple[Membership | None, WorkloadKey]] = {}
        self._searches: dict[str, _Search] = {}

    def of(self, uid: str) -> Membership | None:
        return self._found[uid][0] if uid in self._found else None

    def key_of(self, pod: Json, view: PodView, alone: WorkloadKey) -> WorkloadKey:
        """For each version of a pod that has no group by its own label or annotation."""
        uid, old = view.uid, self._views.get(view.uid)
        is_edited = (
            old is not None and view.state is PodState.PENDING and _terms(old) != _terms(view)
        )
        if old is None or is_edited or (uid not in self._found and uid not in self._searches):
            self.forget(uid)
            self._searches[uid] = _Search(pod, alone, since=time.time() - SHORTEST_RETRY)
            self._advance(self._searches[uid], view)
        return self._found[uid][1] if uid in self._found else alone

    def forget(self, uid: str) -> None:
        self._found.pop(uid, None)
        self._searches.pop(uid, None)
        self.obstacles.remove(uid)

    def _resume(self, search: _Search) -> None:
        uid = search.alone.uid
        if self._searches.get(uid) is search and (view := self._views.get(uid)):
            self._advance(search, view)
            if uid in self._found:
                self._views.put(uid, view, self._found[uid][1])

    def _retry(self, search: _Search) -> None:
        search.since = time.time() - SHORTEST_RETRY
        self._resume(search)

    def _advance(self, search: _Search, view: PodView) -> None:
        try:
            found = self._find(search, view)
        except _Stop as stop:
            if stop.reason is not READING or not search.tries:
                self.obstacles.put(view.uid, stop.reason, view.uid)
            if stop.reason is not READING and view.state is PodState.PENDING:
                pause = min(SHORTEST_RETRY * 2 ** min(search.tries, 10), LONGEST_RETRY)
                search.tries += 1
                asyncio.get_running_loop().call_later(pause, self._retry, search)
        except MALFORMED as error:
            self.obstacles.put(
                view.uid, PendingReason(Reason.INVALID_TEMPLATE, str(error)), view.uid
            )
        else:
            self.forget(view.uid)
            key = WorkloadKey(POD_GROUPS.kind, view.namespace, found.group) if found else None
            self._found[view.uid] = found, key or search.alone

    def _find(self, search: _Search, view: PodView) -> Membership | None:
        asked = group_annotations.min_members(view.annotations)
        if (given := group_annotations.given(view.annotations, view.labels)).keys() - {MIN_MEMBERS}:
            group_annotations.spec_from(given)
        for rule in self._rules.named:
            if name := _look_up(search.pod, rule.named_by):
                named = OwnerRef(rule.api_version, rule.kind, name, "")
                reading = self._read(search, named)
                if reading.trouble is not Trouble.NOT_INSTALLED:
                    return self._member_of(search, named, rule, reading)
        if not group_annotations.asks_for_group(view.annotations):
            return self._follow(search, view, view.controller, by_annotation=False)
        first, itself = view.controller, OwnerRef(PODS.api_version, PODS.kind, view.name, view.uid)
        own_rule = self._owners.rule_for(itself)
        if own_rule and own_rule.labels.items() <= view.labels.items():
            first = first if self._owners.rule_for(first) else itself
        if found := self._follow(search, view, first, by_annotation=True):
            return found
        text = view.annotations.get(MIN_MEMBERS, "")
        if view.controller is None and isinstance(asked, int) and asked > 1:
            raise BadAnnotation(MIN_MEMBERS, text, "a pod with no controller needs a PodGroup")
        if view.controller and asked == group_annotations.ALL:
            cause = f"Malleo has no rule by which to read {view.controller}: give a number"
            raise BadAnnotation(MIN_MEMBERS, text, cause)
        return Membership(view.controller, {}) if view.controller else None

    def _follow(
        self, search: _Search, view: PodView, owner: OwnerRef | None, by_annotation: bool
    ) -> Membership | None:
        """The group of the highest owner that has groups. A kind without a rule ends the way."""
        seen, top = list[OwnerRef](), None
        while owner and (rule := self._owners.rule_for(owner)):
            if not (by_annotation or self._rules.may_lead_to_automatic(rule)):
                break
            if owner in seen or len(seen) == MOST_OWNERS:
                way = " to ".join(map(str, (*seen, owner)))
                what = "form a cycle" if owner in seen else f"are more than {MOST_OWNERS}"
                reason = PendingReason(Reason.INVALID_TEMPLATE, f"its owners {what}: {way}")
                self._give_up(view, reason, by_annotation, is_notable=True)
                return None
            seen.append(owner)
            reading = self._read(search, owner)
            if reading.fault:
                is_notable = rule.automatic and reading.trouble is Trouble.UNREADABLE
                self._give_up(view, reading.fault, by_annotation, is_notable)
                return None
            obj = reading.obj or {}
            matches = rule.labels.items() <= obj["metadata"].get("labels", {}).items()
            if rule.roles and matches and (by_annotation or rule.automatic):
                top = owner, rule, reading
            owner = controller_of(obj)
        return self._member_of(search, *top) if top else None

    def _give_up(
        self, view: PodView, reason: PendingReason, by_annotation: bool, is_notable: bool
    ) -> None:
        """A pod that has not asked for a group starts alone if its owners cannot be followed."""
        if by_annotation:
            raise _Stop(reason)
        if is_notable and view.state is PodState.PENDING:
            about = PODS.reference(view.namespace, view.name, view.uid)
            message = f"{reason.message}; the pod is scheduled alone"
            self._events.record(about, reason.reason, message, warning=True)

    def _member_of(
        self, search: _Search, owner: OwnerRef, rule: Rule, reading: Reading
    ) -> Membership:
        if reading.fault:
            raise _Stop(reading.fault)
        return Membership(owner, translate.group_key(rule, reading.obj or {}, search.pod))

    def _read(self, search: _Search, owner: OwnerRef) -> Reading:
        """An owner's own controller seldom changes, so any reading that has succeeded will do."""
        namespace = search.alone.namespace
        resume: Callable[[], None] = partial(self._resume, search)
        reading = self._owners.read(namespace, owner, 0, resume)
        if reading and reading.fault and reading.trouble is not Trouble.NOT_INSTALLED:
            reading = self._owners.read(namespace, owner, search.since, resume)
        if reading is None:
            raise _Stop(READING)
        return reading


def _terms(view: PodView) -> tuple[object, ...]:
    return view.controller, view.labels, view.annotations


def _look_up(pod: Json, path: Iterable[str]) -> str | None:
    found: Any = pod
    for key in path:
        found = found.get(key) if isinstance(found, dict) else None
    return found if isinstance(found, str) else None
