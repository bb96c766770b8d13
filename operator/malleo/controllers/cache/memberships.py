"""Finds the group of a pod that has no label to name one, by following the pod's owners.

Nothing is written to the pod for this. It counts as a lone pod that must wait until its owners have
been read, and then moves to its group's key. Its binding records the group in an annotation, so a
later operator need not follow its owners.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from malleo.api import group_annotations
from malleo.api.group_annotations import MIN_MEMBERS, BadAnnotation
from malleo.api.objects import Json
from malleo.api.owners import BadRule, Rule, Rules
from malleo.controllers.cache.indexes import Index, Subscriptions, WorkloadKey
from malleo.controllers.cache.owners import OwnerCache, Reading, Trouble
from malleo.controllers.translate import owners as translate
from malleo.controllers.translate.owners import GroupKey
from malleo.controllers.translate.pod_view import OwnerRef, PodView, controller_of
from malleo.kube.events import Recorder
from malleo.kube.resources import POD_GROUPS, PODS
from malleo.scheduling.model.reasons import PendingReason, Reason

MOST_OWNERS = 8
SHORTEST_RETRY, LONGEST_RETRY = 0.5, 30
TRUSTED_SECONDS = 10
READING = PendingReason(Reason.WAITING_FOR_MEMBERS, "its owners are being read, to find its group")


@dataclass(frozen=True)
class Membership:
    owner: OwnerRef
    key: GroupKey
    found_at: float = field(default_factory=time.time, compare=False)

    @cached_property
    def group(self) -> str:
        return translate.group_name(self.owner, self.key)


class _Stop(Exception):
    """The search cannot go on for now."""

    def __init__(
        self, reason: PendingReason, is_final: bool = False, is_notable: bool = True
    ) -> None:
        self.reason = reason
        self.is_final = is_final
        """Whether a pod that has not asked for a group had better start alone than wait."""
        self.is_notable = is_notable
        """Whether such a pod is told so."""


@dataclass(eq=False, slots=True)
class _Search:
    uid: str
    pod: Json | None
    """None if the pod itself has to be read, and no reading before `since` may be trusted."""
    since: float
    """Readings that failed before this time are made again."""
    tries: int = 0

    @property
    def trusted_since(self) -> float:
        return self.since - (TRUSTED_SECONDS if self.pod else 0)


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
        self._found: dict[str, Membership | None] = {}
        self._searches: dict[str, _Search] = {}

    def of(self, uid: str) -> Membership | None:
        return self._found.get(uid)

    def knows(self, uid: str) -> bool:
        return uid in self._found or uid in self._searches

    def key_of(self, pod: Json, view: PodView) -> WorkloadKey:
        """For each version of a pod that asks for Malleo, and that no label puts in a group."""
        if not self.knows(view.uid) or _is_edited(self._views.get(view.uid), view):
            self._begin(_Search(view.uid, pod, since=time.time() - SHORTEST_RETRY), view)
        return self._key(view)

    def look_again(self, view: PodView) -> None:
        """For a member of a group whose owner is gone, or has been adopted by another."""
        self._begin(_Search(view.uid, None, since=time.time() - SHORTEST_RETRY), view)
        self._views.put(view.uid, view, self._key(view))

    def forget(self, uid: str) -> None:
        self._found.pop(uid, None)
        self._searches.pop(uid, None)
        self.obstacles.remove(uid)

    def _key(self, view: PodView) -> WorkloadKey:
        if membership := self.of(view.uid):
            return WorkloadKey(POD_GROUPS.kind, view.namespace, membership.group)
        return WorkloadKey(PODS.kind, view.namespace, view.name, view.uid)

    def _begin(self, search: _Search, view: PodView) -> None:
        self.forget(view.uid)
        self._searches[view.uid] = search
        self._advance(search, view)

    def _resume(self, search: _Search) -> None:
        if self._searches.get(search.uid) is search and (view := self._views.get(search.uid)):
            self._advance(search, view)
            self._views.put(view.uid, view, self._key(view))

    def _retry(self, search: _Search) -> None:
        search.since = time.time() - SHORTEST_RETRY
        self._resume(search)

    def _advance(self, search: _Search, view: PodView) -> None:
        try:
            found = self._find(search, view)
        except _Stop as stop:
            if stop.reason is not READING or not search.tries:
                self.obstacles.put(view.uid, stop.reason, view.uid)
            if stop.reason is not READING and not (view.ended or (view.node and stop.is_final)):
                pause = min(SHORTEST_RETRY * 2 ** min(search.tries, 10), LONGEST_RETRY)
                search.tries += 1
                asyncio.get_running_loop().call_later(pause, self._retry, search)
        except Exception as error:  # The reading of any pod's owners runs in a shared task.
            invalid = PendingReason(Reason.INVALID_TEMPLATE, str(error))
            self.obstacles.put(view.uid, invalid, view.uid)
        else:
            self.forget(view.uid)
            self._found[view.uid] = found

    def _find(self, search: _Search, view: PodView) -> Membership | None:
        asked = group_annotations.min_members(view.annotations)
        if (given := group_annotations.given(view.annotations, view.labels)).keys() - {MIN_MEMBERS}:
            group_annotations.spec_from(given)
        itself = OwnerRef(PODS.api_version, PODS.kind, view.name, view.uid)
        pod = search.pod or _object(self._read(search, view, itself))
        for rule in self._rules.named:
            if name := _look_up(pod, rule.named_by):
                named = OwnerRef(rule.api_version, rule.kind, name, "")
                reading = self._read(search, view, named)
                if reading.trouble is not Trouble.NOT_INSTALLED:
                    return _member_of(named, rule, _object(reading), pod)
        if not group_annotations.asks_for_group(view.annotations):
            return self._by_kind(search, view, pod)

        first, own_rule = view.controller, self._owners.rule_for(itself)
        if own_rule and own_rule.labels.items() <= view.labels.items():
            first = first if self._owners.rule_for(first) else itself
        if top := self._follow(search, view, first, by_annotation=True):
            return _member_of(*top, pod)
        text = view.annotations.get(MIN_MEMBERS, "")
        if view.controller is None and isinstance(asked, int) and asked > 1:
            raise BadAnnotation(MIN_MEMBERS, text, "a pod with no controller needs a PodGroup")
        if view.controller and asked == group_annotations.ALL:
            cause = f"Malleo has no rule by which to read {view.controller}: give a number"
            raise BadAnnotation(MIN_MEMBERS, text, cause)
        return Membership(view.controller, {}) if view.controller else None

    def _by_kind(self, search: _Search, view: PodView, pod: Json) -> Membership | None:
        """A pod that has not asked for a group starts alone if its owners cannot be followed."""
        try:
            top = self._follow(search, view, view.controller, by_annotation=False)
            return _member_of(*top, pod) if top else None
        except _Stop as stop:
            if not stop.is_final:
                raise
            if stop.is_notable and not view.node:
                about = PODS.reference(view.namespace, view.name, view.uid)
                message = f"{stop.reason.message}; the pod is scheduled alone"
                self._events.record(about, stop.reason.reason, message, warning=True)
        return None

    def _follow(
        self, search: _Search, view: PodView, owner: OwnerRef | None, by_annotation: bool
    ) -> tuple[OwnerRef, Rule, Json] | None:
        """The highest owner that has groups. A kind without a rule ends the way."""
        seen, top = list[OwnerRef](), None
        while owner and (rule := self._owners.rule_for(owner)):
            if not (by_annotation or self._rules.may_lead_to_automatic(rule)):
                break
            if owner in seen or len(seen) == MOST_OWNERS:
                way = " to ".join(map(str, (*seen, owner)))
                what = "form a cycle" if owner in seen else f"are more than {MOST_OWNERS}"
                raise _Stop(
                    PendingReason(Reason.INVALID_TEMPLATE, f"its owners {what}: {way}"), True
                )
            seen.append(owner)
            reading = self._read(search, view, owner)
            obj = _object(reading, is_notable=rule.automatic)
            if (
                reading.progress
                and reading.progress.has_groups
                and (by_annotation or rule.automatic)
            ):
                top = owner, rule, obj
            owner = controller_of(obj)
        return top

    def _read(self, search: _Search, view: PodView, owner: OwnerRef) -> Reading:
        """An owner's own controller seldom changes, so an earlier pod's reading will do."""
        resume: Callable[[], None] = partial(self._resume, search)
        reading = self._owners.read(view.namespace, owner, search.trusted_since, resume)
        if reading and reading.fault and reading.trouble is not Trouble.NOT_INSTALLED:
            reading = self._owners.read(view.namespace, owner, search.since, resume)
        if reading is None:
            raise _Stop(READING)
        return reading


def _object(reading: Reading, is_notable: bool = True) -> Json:
    if reading.fault:
        raise _Stop(reading.fault, reading.trouble is not Trouble.UNREACHABLE, is_notable)
    return reading.obj or {}


def _member_of(owner: OwnerRef, rule: Rule, obj: Json, pod: Json) -> Membership:
    try:
        return Membership(owner, translate.group_key(rule, obj, pod))
    except BadRule as error:
        fault = PendingReason(Reason.OWNER_UNREADABLE, f"{owner} cannot be read: {error}")
        raise _Stop(fault, is_final=True) from None


def _is_edited(old: PodView | None, new: PodView) -> bool:
    """A pod that has its node keeps its group for as long as it keeps its controller."""
    if old is None or old.controller != new.controller:
        return True
    return not new.node and (old.labels, old.annotations) != (new.labels, new.annotations)


def _look_up(pod: Json, path: Iterable[str]) -> str | None:
    found: Any = pod
    for key in path:
        found = found.get(key) if isinstance(found, dict) else None
    return found if isinstance(found, str) else None
