"""Reads label selectors, and the node selectors of pods, volumes and storage classes."""

from collections.abc import Iterable

from malleo.api.objects import (
    Json,
)
from malleo.scheduling.model.selectors import (
    NOTHING,
    NodeSelector,
    NodeTerm,
    Requirement,
    Selector,
)

ZONE_LABELS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")


def label_in(key: str, *values: str) -> Requirement:
    return Requirement(key, "In", frozenset(values))


def _requirements(expressions: Iterable[Json] | None) -> tuple[Requirement, ...]:
    return tuple(
        Requirement(rule["key"], rule["operator"], frozenset(rule.get("values") or ()))
        for rule in expressions or ()
    )


def selector(rule: Json | None) -> Selector:
    if rule is None:
        return NOTHING
    equal = (label_in(key, value) for key, value in (rule.get("matchLabels") or {}).items())
    return Selector((*equal, *_requirements(rule.get("matchExpressions"))))


def node_selector(rule: Json) -> NodeSelector:
    terms = (
        NodeTerm(
            Selector(_requirements(term.get("matchExpressions"))),
            Selector(_requirements(term.get("matchFields"))),
        )
        for term in rule["nodeSelectorTerms"]
    )
    # In Kubernetes an empty term matches no node, whereas an empty NodeTerm matches every node.
    return NodeSelector(tuple(term for term in terms if term != NodeTerm()))


def only_node(name: str) -> NodeSelector:
    return NodeSelector((NodeTerm(fields=Selector((label_in("metadata.name", name),))),))


def allowed_topologies(storage_class: Json) -> tuple[NodeSelector, ...]:
    rules = (term["matchLabelExpressions"] for term in storage_class.get("allowedTopologies", ()))
    terms = [
        NodeTerm(Selector(tuple(label_in(r["key"], *r["values"]) for r in each))) for each in rules
    ]
    return (NodeSelector(tuple(terms)),) if terms else ()


def volume_affinity(volume: Json) -> tuple[NodeSelector, ...]:
    required = volume["spec"].get("nodeAffinity", {}).get("required")
    selectors = [node_selector(required)] if required else []
    labels = volume["metadata"].get("labels", {})
    if zones := [label_in(key, *labels[key].split("__")) for key in ZONE_LABELS if key in labels]:
        zoneless = tuple(Requirement(key, "DoesNotExist") for key in ZONE_LABELS)
        terms = NodeTerm(Selector(tuple(zones))), NodeTerm(Selector(zoneless))
        selectors.append(NodeSelector(terms))
    return tuple(selectors)
