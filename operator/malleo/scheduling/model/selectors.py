"""Label selectors, node selectors and taints, with Kubernetes' meaning."""

from collections.abc import Mapping
from dataclasses import dataclass

Labels = Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Requirement:
    key: str
    operator: str
    values: frozenset[str] = frozenset()

    def matches(self, labels: Labels) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        try:
            (bound,) = self.values
            difference = int(value or "") - int(bound)
        except ValueError:
            return False
        return difference > 0 if self.operator == "Gt" else difference < 0


@dataclass(frozen=True, slots=True)
class Selector:
    requirements: tuple[Requirement, ...] = ()

    def matches(self, labels: Labels) -> bool:
        for requirement in self.requirements:  # noqa: SIM110, as this is three times as fast
            if not requirement.matches(labels):
                return False
        return True


EVERYTHING = Selector()
NOTHING = Selector((Requirement("", "In"),))


@dataclass(frozen=True, slots=True)
class NodeTerm:
    labels: Selector = EVERYTHING
    fields: Selector = EVERYTHING


@dataclass(frozen=True, slots=True)
class NodeSelector:
    """Selects the nodes that match any one term."""

    terms: tuple[NodeTerm, ...]

    def matches(self, name: str, labels: Labels) -> bool:
        fields = {"metadata.name": name}
        return any(t.labels.matches(labels) and t.fields.matches(fields) for t in self.terms)


@dataclass(frozen=True, slots=True)
class Taint:
    key: str
    value: str = ""
    effect: str = "NoSchedule"

    def __str__(self) -> str:
        return f"{self.key}={self.value}" if self.value else self.key


CORDON = Taint("node.kubernetes.io/unschedulable")


@dataclass(frozen=True, slots=True)
class Toleration:
    """An empty key, an empty effect and a value of None each match anything."""

    key: str = ""
    value: str | None = None
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and self.effect in ("", taint.effect)
            and self.value in (None, taint.value)
        )
