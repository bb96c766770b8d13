"""The one place where API objects become the ledger's values."""

import math
from collections.abc import Container, Iterable, Iterator
from datetime import datetime
from typing import Any

from malleo.api.gpu import REQUEST_ANNOTATION, BadShare, Gpu
from malleo.api.gpunode import DeviceStatus
from malleo.api.objects import (
    CONTENDS_ANNOTATION,
    COST_ANNOTATION,
    DATA_ANNOTATION,
    DATA_LABEL_PREFIX,
    GROUP_LABEL,
    Json,
    controller,
)
from malleo.api.placing import TopologySpec
from malleo.api.requests import amounts_of, is_sidecar, total_of
from malleo.scheduling.fairshare.tree import Queue
from malleo.scheduling.model.devices import GPU, WHOLE, Device, GpuFraction, Label
from malleo.scheduling.model.pods import (
    Contention,
    HostPort,
    PodInfo,
    PodTemplateInfo,
    PodTerm,
    Preferences,
    Spread,
)
from malleo.scheduling.model.selectors import (
    CORDON,
    NOTHING,
    Labels,
    NodeSelector,
    NodeTerm,
    Requirement,
    Selector,
    Taint,
    Toleration,
)
from malleo.scheduling.placement.topology import Topology
from malleo.scheduling.state.cluster import Node
from malleo.scheduling.state.disruption_budgets import Budget
from malleo.scheduling.state.resource_quotas import Quota

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
SOFT = "PreferNoSchedule"
ZONE_LABELS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")


def timestamp(text: str) -> float:
    """0 for one that Python cannot hold, such as the year 0, which the API server accepts."""
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        return 0


def node(obj: Json, termination_taints: Container[str] = ()) -> Node:
    spec, status = obj.get("spec", {}), obj.get("status", {})
    taints = [
        Taint(taint["key"], taint.get("value", ""), taint["effect"])
        for taint in spec.get("taints", ())
    ]
    if spec.get("unschedulable"):
        taints.insert(0, CORDON)
    return Node(
        name=obj["metadata"]["name"],
        allocatable=dict(amounts_of(status.get("allocatable"))),
        labels=obj["metadata"].get("labels", {}),
        taints=tuple(taint for taint in taints if taint.effect != SOFT),
        soft_taints=tuple(taint for taint in taints if taint.effect == SOFT),
        cost=cost(obj) or 0,
        ready=readiness(obj)[0],
        going=any(taint.key in termination_taints for taint in taints),
    )


def readiness(node: Json) -> tuple[bool, float]:
    """Whether it is ready, and since when it says that it has been so, or 0."""
    conditions = node.get("status", {}).get("conditions", ())
    ready: Json = next((each for each in conditions if each.get("type") == "Ready"), {})
    return ready.get("status") == "True", timestamp(ready.get("lastTransitionTime") or "")


def cost(node: Json) -> float | None:
    """None if its annotation is not a number."""
    try:
        value = float(node["metadata"].get("annotations", {}).get(COST_ANNOTATION, 0))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def topology(spec: TopologySpec | None) -> Topology | None:
    key = spec and (spec.required or spec.preferred)
    return Topology(key, spec.required is not None) if spec and key else None


def only_node(name: str) -> NodeSelector:
    return NodeSelector((NodeTerm(fields=Selector((_is("metadata.name", name),))),))


def allowed_topologies(storage_class: Json) -> tuple[NodeSelector, ...]:
    rules = (term["matchLabelExpressions"] for term in storage_class.get("allowedTopologies", ()))
    terms = [NodeTerm(Selector(tuple(_is(r["key"], *r["values"]) for r in each))) for each in rules]
    return (NodeSelector(tuple(terms)),) if terms else ()


def device(status: DeviceStatus) -> Device:
    return Device(status.uuid, status.model, (status.memory_mib or 0) * 2**20, status.healthy)


def quota(obj: Json) -> Quota:
    spec = obj.get("spec", {})
    scopes = [Requirement(scope, "Exists") for scope in spec.get("scopes", ())]
    scopes += (
        Requirement(rule["scopeName"], rule["operator"], frozenset(rule.get("values", ())))
        for rule in spec.get("scopeSelector", {}).get("matchExpressions", ())
    )
    return Quota(
        obj["metadata"]["name"], dict(amounts_of(spec.get("hard"))), Selector(tuple(scopes))
    )


def queue(obj: Json) -> Queue:
    spec = obj["spec"]
    return Queue(
        name=obj["metadata"]["name"],
        weight=spec["weight"],
        guarantee=dict(amounts_of(spec.get("guarantee"))),
        limit=dict(amounts_of(spec.get("limit"))),
        namespaces=selector(spec.get("namespaceSelector", {})),
    )


def budget(obj: Json) -> Budget:
    meta, status = obj["metadata"], obj.get("status", {})
    current = status.get("observedGeneration") == meta["generation"]
    allowed = status.get("disruptionsAllowed", 0) if current else 0
    return Budget(meta["namespace"], meta["name"], selector(obj["spec"].get("selector")), allowed)


def volume_affinity(volume: Json) -> tuple[NodeSelector, ...]:
    required = volume["spec"].get("nodeAffinity", {}).get("required")
    selectors = [_node_selector(required)] if required else []
    labels = volume["metadata"].get("labels", {})
    if zones := [_is(key, *labels[key].split("__")) for key in ZONE_LABELS if key in labels]:
        zoneless = tuple(Requirement(key, "DoesNotExist") for key in ZONE_LABELS)
        terms = NodeTerm(Selector(tuple(zones))), NodeTerm(Selector(zoneless))
        selectors.append(NodeSelector(terms))
    return tuple(selectors)


def footprint(pod: Json) -> PodInfo:
    meta, spec = pod["metadata"], pod["spec"]
    requests, limits = total_of(pod, "requests"), total_of(pod, "limits")
    charges = {"pods": 1, "count/pods": 1, **requests}
    charges |= {f"requests.{name}": value for name, value in requests.items()}
    charges |= {f"limits.{name}": value for name, value in limits.items()}
    sidecars = [c for c in spec.get("initContainers") or () if is_sidecar(c)]
    share = _share(meta)
    return PodInfo(
        namespace=meta["namespace"],
        requests={**requests, "pods": 1} | ({GPU: share.time} if share else {}),
        labels=meta.get("labels", {}),
        ports=tuple(_host_ports([*sidecars, *spec["containers"]])),
        anti_affinity=_pod_terms(pod, "podAntiAffinity"),
        charges=charges,
        scopes=frozenset(_scopes(spec, {*requests, *limits})),
        share=share,
        contention=_contention(pod),
    )


def shape(pod: Json) -> PodTemplateInfo:
    spec = pod["spec"]
    selectors = []
    if wanted := spec.get("nodeSelector"):
        selectors.append(NodeSelector((NodeTerm(selector({"matchLabels": wanted})),)))
    if name := spec.get("nodeName"):
        selectors.append(only_node(name))
    if required := _required(spec, "nodeAffinity"):
        selectors.append(_node_selector(required))
    return PodTemplateInfo(
        footprint=footprint(pod),
        node_affinity=tuple(selectors),
        tolerations=tuple(
            Toleration(
                rule.get("key", ""),
                None if rule.get("operator") == "Exists" else rule.get("value", ""),
                rule.get("effect", ""),
            )
            for rule in spec.get("tolerations") or ()
        ),
        preferences=_wishes(pod),
        affinity=_pod_terms(pod, "podAffinity"),
        spread=tuple(
            _spread(rule, pod["metadata"].get("labels", {}))
            for rule in spec.get("topologySpreadConstraints") or ()
            if rule["whenUnsatisfiable"] == "DoNotSchedule"
        ),
    )


def _wishes(pod: Json) -> Preferences:
    def preferred(kind: str) -> list[Json]:
        return ((pod["spec"].get("affinity") or {}).get(kind) or {}).get(PREFERRED) or []

    return Preferences(
        nodes=tuple(
            (rule["weight"], _node_selector({"nodeSelectorTerms": [rule["preference"]]}))
            for rule in preferred("nodeAffinity")
        ),
        pods=tuple(
            (
                sign * rule["weight"],
                _pod_term(rule["podAffinityTerm"], pod["metadata"]["namespace"]),
            )
            for sign, kind in ((1, "podAffinity"), (-1, "podAntiAffinity"))
            for rule in preferred(kind)
        ),
        data_labels=frozenset(DATA_LABEL_PREFIX + name for name in _names(pod, DATA_ANNOTATION)),
    )


def _contention(pod: Json) -> Contention | None:
    if not (resources := _names(pod, CONTENDS_ANNOTATION)):
        return None
    meta = pod["metadata"]
    group = (meta.get("labels") or {}).get(GROUP_LABEL)
    whose = f"{meta['namespace']}/{group}" if group else (controller(pod) or meta).get("uid", "")
    return Contention(resources, whose)


def _names(pod: Json, annotation: str) -> frozenset[str]:
    text = (pod["metadata"].get("annotations") or {}).get(annotation, "")
    return frozenset(text.replace(",", " ").split())


def _share(meta: Json) -> GpuFraction | None:
    annotations = meta.get("annotations") or {}
    try:
        gpu = Gpu.from_annotations(annotations) if REQUEST_ANNOTATION in annotations else None
    except BadShare:  # `lookups.needs` keeps such a pod waiting
        return None
    if gpu is None:
        return None

    def scoped(label: str | None) -> Label | None:
        return (meta["namespace"], label) if label else None

    return GpuFraction(
        time=round(gpu.request * WHOLE),
        memory=gpu.memory_bytes,
        models=frozenset(gpu.model or ()),
        device=gpu.device_id,
        affinity=scoped(gpu.affinity),
        anti_affinity=scoped(gpu.anti_affinity),
        exclusion=scoped(gpu.exclusion),
    )


def _host_ports(containers: Iterable[Json]) -> Iterator[HostPort]:
    for container in containers:
        for port in container.get("ports") or ():
            if number := port.get("hostPort"):
                address = "" if port.get("hostIP", "0.0.0.0") == "0.0.0.0" else port["hostIP"]
                yield HostPort(number, port.get("protocol", "TCP"), address)


def _scopes(spec: Json, named: set[str]) -> Iterator[tuple[str, str]]:
    yield "Terminating" if spec.get("activeDeadlineSeconds") else "NotTerminating", ""
    yield "NotBestEffort" if named & {"cpu", "memory"} else "BestEffort", ""
    if name := spec.get("priorityClassName"):
        yield "PriorityClass", name
    terms = [*_required(spec, "podAffinity"), *_required(spec, "podAntiAffinity")]
    if any("namespaces" in term or "namespaceSelector" in term for term in terms):
        yield "CrossNamespacePodAffinity", ""


def _required(spec: Json, kind: str) -> Any:
    return ((spec.get("affinity") or {}).get(kind) or {}).get(REQUIRED) or ()


def _pod_terms(pod: Json, kind: str) -> tuple[PodTerm, ...]:
    terms = _required(pod["spec"], kind)
    return tuple(_pod_term(term, pod["metadata"]["namespace"]) for term in terms)


def _pod_term(term: Json, namespace: str) -> PodTerm:
    """The API server has merged matchLabelKeys into the selector already."""
    chosen = term.get("namespaceSelector")
    return PodTerm(
        topology_key=term["topologyKey"],
        selector=selector(term.get("labelSelector")),
        namespaces=frozenset(term.get("namespaces") or ([namespace] if chosen is None else [])),
        namespace_selector=None if chosen is None else selector(chosen),
    )


def _spread(rule: Json, labels: Labels) -> Spread:
    # Before Kubernetes 1.34, it is the scheduler that merges these.
    same = (_is(key, labels[key]) for key in rule.get("matchLabelKeys", ()) if key in labels)
    return Spread(
        topology_key=rule["topologyKey"],
        selector=Selector((*selector(rule.get("labelSelector")).requirements, *same)),
        max_skew=rule["maxSkew"],
        min_domains=rule.get("minDomains", 1),
        honor_affinity=rule.get("nodeAffinityPolicy") != "Ignore",
        honor_taints=rule.get("nodeTaintsPolicy") == "Honor",
    )


def _is(key: str, *values: str) -> Requirement:
    return Requirement(key, "In", frozenset(values))


def _requirements(expressions: Iterable[Json] | None) -> tuple[Requirement, ...]:
    return tuple(
        Requirement(rule["key"], rule["operator"], frozenset(rule.get("values") or ()))
        for rule in expressions or ()
    )


def selector(rule: Json | None) -> Selector:
    if rule is None:
        return NOTHING
    equal = (_is(key, value) for key, value in (rule.get("matchLabels") or {}).items())
    return Selector((*equal, *_requirements(rule.get("matchExpressions"))))


def _node_selector(rule: Json) -> NodeSelector:
    terms = (
        NodeTerm(
            Selector(_requirements(term.get("matchExpressions"))),
            Selector(_requirements(term.get("matchFields"))),
        )
        for term in rule["nodeSelectorTerms"]
    )
    return NodeSelector(tuple(term for term in terms if term != NodeTerm()))  # empty: no node
