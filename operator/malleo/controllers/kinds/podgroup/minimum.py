"""A gang's minimum, and how much of it a set of members leaves unmet."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

from malleo.api.podgroup import GroupSpec
from malleo.api.requests import amounts_of
from malleo.controllers.translate.selectors import selector
from malleo.scheduling.model.pods import PodInfo
from malleo.scheduling.model.resources import Amounts, plus
from malleo.scheduling.model.selectors import Labels, Selector

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True, slots=True)
class Minimum:
    members: int = 0
    """At least the sum of `roles`."""
    roles: Mapping[str, int] = field(default_factory=dict)
    resources: Amounts = field(default_factory=dict)
    """Neither this nor `roles` has an entry that is met."""
    selectors: Mapping[str, Selector] = field(default_factory=dict)
    """By role. A member has the first role that selects it."""

    @classmethod
    def of(cls, spec: GroupSpec) -> Self:
        roles = {role.name: role.min_member for role in spec.roles or ()}
        selectors = {role.name: selector(role.selector.to_json()) for role in spec.roles or ()}
        members = max(spec.min_member, sum(roles.values()))
        return cls(members, roles, +amounts_of(spec.min_resources), selectors)

    def __bool__(self) -> bool:
        return bool(self.members or self.resources)

    def to_start(self, spec: GroupSpec) -> Self:
        """The part for which members must exist before any of them starts."""
        if not (first := {role.name for role in spec.roles or () if role.starts_first}):
            return replace(self, resources={})
        roles = {name: count for name, count in self.roles.items() if name in first}
        return replace(self, members=sum(roles.values()), roles=roles, resources={})

    def excusing(self, credited: int, succeeded: Iterable[Labels], live: Iterable[Labels]) -> Self:
        """`succeeded` are those of the credited members that still exist. The others may have had
        any role that the `live` members do not fill. Resources no longer count, since it is not
        known what they requested."""
        if not credited:
            return self
        done = Counter(map(self._role_of, succeeded))
        roles, unknown = Counter(self.roles), max(0, credited - done.total())
        for name, short in (roles - Counter(map(self._role_of, live))).items():
            excused = min(short, done[name] + unknown)
            roles[name] -= excused
            unknown -= max(0, excused - done[name])
        members = max(self.members - credited, roles.total())
        return replace(self, members=members, roles=+roles, resources={})

    def fill(self, candidates: Mapping[Key, PodInfo]) -> tuple[list[Key], Self]:
        """The earliest candidates that count towards the minimum, and what they leave unmet."""
        if not (self and candidates):
            return [], self
        roles, chosen, resources = Counter(self.roles), dict[Key, None](), self.resources
        for key, pod in candidates.items() if roles else ():
            if roles[role := self._role_of(pod.labels)] > 0:
                roles[role] -= 1
                chosen[key] = None
                resources = _less(resources, pod)
        of_any_role = self.members - len(chosen) - roles.total()
        for key, pod in candidates.items():
            if of_any_role <= 0 and not resources:
                break
            if key not in chosen and (
                of_any_role > 0 or not pod.requests.keys().isdisjoint(resources)
            ):
                chosen[key] = None
                of_any_role -= 1
                resources = _less(resources, pod)
        members = max(0, of_any_role) + roles.total()
        return list(chosen), replace(self, members=members, roles=+roles, resources=resources)

    def after(self, members: Mapping[Key, PodInfo]) -> Self:
        if self.roles or self.resources:
            return self.fill(members)[1]
        return type(self)(max(0, self.members - len(members)))

    def _role_of(self, labels: Labels) -> str:
        return next((name for name, each in self.selectors.items() if each.matches(labels)), "")


def _less(resources: Amounts, pod: PodInfo) -> Amounts:
    return resources and {r: n for r, n in plus(resources, pod.requests, -1).items() if n > 0}
