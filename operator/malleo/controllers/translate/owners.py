"""Reads an owner by the rule for its kind: how far it has got, and which PodGroup it needs."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import orjson
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from malleo.api import group_annotations
from malleo.api.expressions import evaluate
from malleo.api.group_annotations import ALL, MIN_MEMBERS, BadAnnotation, asks_for_group
from malleo.api.model import MAX_PODS, Model
from malleo.api.objects import GROUP_LABEL, NODE_ANNOTATION, SCHEDULER, Json
from malleo.api.owners import BadRule, Rule
from malleo.api.podgroup import MAX_ROLES, GroupSpec, Role
from malleo.api.quantity import amount, quantity
from malleo.api.queue import LabelSelector
from malleo.api.requests import total_of
from malleo.controllers.translate.pod_view import OwnerRef, asks_for_malleo

GroupKey = Mapping[str, str]
"""What tells one of an owner's groups from the others."""

_SUCCESS = {"Complete", "Completed", "Succeeded", "SuccessCriteriaMet"}
_FAILURE = {"Failed", "FailureTarget"}


class OwnerState(Enum):
    ACTIVE = auto()
    SUSPENDED = auto()
    SUCCEEDED = auto()
    FAILED = auto()


@dataclass(frozen=True, slots=True)
class Progress:
    state: OwnerState
    has_groups: bool
    """Whether the rule applies to this owner. If not, the owner is only a step on the way up."""
    size: int | None = None
    """How many pods the owner runs at once. Only an owner with `completions` has a size here."""
    completions: int = 0
    completed: int = 0
    obstacle: str | None = None
    """Completes a sentence about the owner, if the owner cannot create its pods together."""

    @property
    def has_ended(self) -> bool:
        return self.state in (OwnerState.SUCCEEDED, OwnerState.FAILED)


class Group(NamedTuple):
    spec: GroupSpec
    size: int | None
    """How many members the owner runs at once, if that is known."""
    by_templates: bool
    """Whether the owner's templates ask for the group. Otherwise only its pods do, as when an
    admission policy edits them."""


class OwnerRole(Model):
    """One item of the list that a rule's `roles` gives."""

    model_config = ConfigDict(extra="forbid", strict=True)

    name: str = "pods"
    template: Json | None = None
    size: int | None = Field(default=None, ge=0)
    minimum: int | None = Field(default=None, ge=0)
    labels: dict[str, str] | None = None
    head: bool = False
    starts_first: bool = False


_ROLES = TypeAdapter(list[OwnerRole])


def progress_of(rule: Rule, owner: Json) -> Progress:
    conditions = (owner.get("status") or {}).get("conditions") or ()
    met = {each.get("type") for each in conditions if each.get("status") == "True"}
    state = OwnerState.ACTIVE
    if met & (_SUCCESS | _FAILURE):
        state = OwnerState.FAILED if met & _FAILURE else OwnerState.SUCCEEDED
    elif evaluate(rule, "suspended", bool, owner=owner):
        state = OwnerState.SUSPENDED
    matches = rule.labels.items() <= (owner.get("metadata", {}).get("labels") or {}).items()
    has_groups = (
        bool(rule.roles) and matches and evaluate(rule, "when", bool, owner=owner) is not False
    )
    obstacle = evaluate(rule, "obstacle", str, owner=owner) or None
    if (completions := evaluate(rule, "completions", int, owner=owner)) is None:
        return Progress(state, has_groups, obstacle=obstacle)
    size = sum(role.size or 0 for role in _roles(rule, owner, {}))
    completed = evaluate(rule, "completed", int, owner=owner) or 0
    return Progress(state, has_groups, size, completions, completed, obstacle)


def group_key(rule: Rule, owner: Json, pod: Json) -> GroupKey:
    if rule.group_by is None:
        return {}
    pod = {"metadata": {"labels": {}, "annotations": {}, **pod["metadata"]}}
    key = evaluate(rule, "group_by", dict, owner=owner, pod=pod) or {}
    return {str(name): str(value) for name, value in sorted(key.items())}


def group_name(owner: OwnerRef, key: GroupKey) -> str:
    """Every operator gives one group the same name, which no other owner's group has."""
    digest = hashlib.sha256(orjson.dumps([owner.kind, owner.name, owner.uid, key])).hexdigest()
    stem = re.sub("[^a-z0-9]+", "-", owner.name.lower())[:54].strip("-")
    return f"{stem or 'group'}-{digest[:8]}"


def group_spec(
    rule: Rule | None,
    owner: Json,
    key: GroupKey,
    of_members: Mapping[str, str],
    scheduler_names: Iterable[str],
    was_by_templates: bool = False,
) -> Group:
    """`of_members` has the members' annotations. Where the owner's templates differ, they count."""
    every_role, names = _roles(rule, owner, key) if rule else [], set(scheduler_names)
    roles = [role for role in every_role if _joins(role.template, names)]
    metas = [role.template.get("metadata") or {} for role in roles if role.template]
    stated_in = [meta.get("annotations") or {} for meta in (*metas, owner.get("metadata", {}))]
    by_templates = bool(metas) and (
        bool(rule and rule.automatic) or any(map(asks_for_group, stated_in))
    )
    if was_by_templates and not by_templates:  # The new pods will not join, so none is waited for.
        return Group(group_annotations.without_minimum(of_members), None, True)
    roles, given = roles or every_role, dict(of_members)
    for meta in metas:
        given |= group_annotations.given(meta.get("annotations") or {}, meta.get("labels") or {})
    spec = group_annotations.spec_from(given)
    is_sized = bool(roles) and all(role.size is not None for role in roles)
    size = sum(role.size or 0 for role in roles) if is_sized else None

    asked = group_annotations.min_members(given)
    if asked == ALL and size is None:
        raise BadAnnotation(
            MIN_MEMBERS, ALL, "the owner does not say how many that is: give a number"
        )
    total = asked if isinstance(asked, int) else None
    if rule and asked is None:
        total = evaluate(rule, "minimum", int, owner=owner) or (None if rule.automatic else 1)
    least = [(role, n) for role in roles if (n := _least(role, asked == ALL, total is None))]
    minimum = max(total or 1, sum(count for _, count in least))
    spec.min_member = minimum if size is None else max(1, min(minimum, size))
    if spec.min_member > MAX_PODS:
        raise BadRule(f"its group would need {spec.min_member} members; the limit is {MAX_PODS}")
    spec.roles = _group_roles(least)
    if rule:
        spec.index_label = rule.index_label
        stated = evaluate(rule, "min_resources", dict, owner=owner) or {}
        amounts = {name: amount(name, value) for name, value in stated.items()} or _held_for(least)
        held = {name: quantity(name, units) for name, units in amounts.items() if units > 0}
        spec.min_resources = spec.min_resources or {**held} or None
    return Group(spec, size, by_templates)


def _roles(rule: Rule, owner: Json, key: GroupKey) -> list[OwnerRole]:
    try:
        found = evaluate(rule, "roles", list, owner=owner, group=dict(key))
        return sorted(_ROLES.validate_python(found or []), key=lambda role: role.name)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise BadRule(f"the rule for {rule.kind} fails in roles: {where}: {first['msg']}") from None


def _joins(template: Json | None, scheduler_names: set[str]) -> bool:
    """A group must not wait for pods that another scheduler places, or that name another group."""
    if template is None:
        return True
    spec, meta = template.get("spec") or {}, template.get("metadata") or {}
    if spec.get("schedulerName") in scheduler_names:
        spec = {"schedulerName": SCHEDULER}
    # The template can be a pod, which has lost its gate once it is pinned.
    was_pinned = NODE_ANNOTATION in (meta.get("annotations") or ())
    in_other_group = GROUP_LABEL in (meta.get("labels") or ())
    return (asks_for_malleo({"spec": spec}) or was_pinned) and not in_other_group


def _least(role: OwnerRole, wants_all: bool, by_roles: bool) -> int:
    """How many of the role's pods the group needs, whichever other pods it has."""
    size = role.size or 0
    if wants_all or role.starts_first:
        return size
    if by_roles:
        return size if role.minimum is None else role.minimum
    return min(size, 1) if role.head else 0


def _group_roles(least: list[tuple[OwnerRole, int]]) -> list[Role] | None:
    roles = [
        Role(
            name=role.name,
            selector=LabelSelector(match_labels=role.labels),
            min_member=count,
            starts_first=role.starts_first,
        )
        for role, count in least
        if role.labels
    ]
    if len(roles) > MAX_ROLES:
        raise BadRule(f"its group would have {len(roles)} roles; the limit is {MAX_ROLES}")
    return roles or None


def _held_for(least: list[tuple[OwnerRole, int]]) -> Mapping[str, int]:
    """What the minimum requests, if some of its pods are created only after others have started."""
    total = Counter[str]()
    if len({role.starts_first for role, _ in least}) > 1:
        for role, count in least:
            requests = total_of(role.template, "requests") if role.template else {}
            total.update({name: count * units for name, units in requests.items()})
    return total
