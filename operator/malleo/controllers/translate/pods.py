"""Reads from a pod what it takes of a node, and to which nodes it may go."""

from collections.abc import Iterable, Iterator
from typing import Any

from malleo.api.gpu import REQUEST_ANNOTATION, BadShare, Gpu
from malleo.api.objects import (
    CONTENDS_ANNOTATION,
    DATA_ANNOTATION,
    DATA_LABEL_PREFIX,
    GATE,
    GROUP_LABEL,
    SCHEDULER,
    Json,
    controller,
)
from malleo.api.requests import is_sidecar, total_of
from malleo.controllers.translate.selectors import label_in, node_selector, only_node, selector
from malleo.scheduling.model.devices import GPU, WHOLE, GpuFraction, Label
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
    Labels,
    NodeSelector,
    NodeTerm,
    Selector,
    Toleration,
)

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def pod_info(pod: Json) -> PodInfo:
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


def template_info(pod: Json, info: PodInfo | None = None) -> PodTemplateInfo:
    """`info` is the pod's own, where that has been read already."""
    spec = pod["spec"]
    selectors = []
    if wanted := spec.get("nodeSelector"):
        selectors.append(NodeSelector((NodeTerm(selector({"matchLabels": wanted})),)))
    if name := spec.get("nodeName"):
        selectors.append(only_node(name))
    if required := _required(spec, "nodeAffinity"):
        selectors.append(node_selector(required))
    return PodTemplateInfo(
        pod=info or pod_info(pod),
        node_affinity=tuple(selectors),
        tolerations=tuple(
            Toleration(
                rule.get("key", ""),
                None if rule.get("operator") == "Exists" else rule.get("value", ""),
                rule.get("effect", ""),
            )
            for rule in spec.get("tolerations") or ()
        ),
        preferences=_preferences(pod),
        affinity=_pod_terms(pod, "podAffinity"),
        spread=tuple(
            _spread(rule, pod["metadata"].get("labels", {}))
            for rule in spec.get("topologySpreadConstraints") or ()
            if rule["whenUnsatisfiable"] == "DoNotSchedule"
        ),
    )


def needs_scheduler(pod: Json) -> bool:
    """Whether the pod's spec asks for something that only kube-scheduler does."""
    spec = pod["spec"]
    return bool(
        spec.get("resourceClaims")
        or any(gate["name"] != GATE for gate in spec.get("schedulingGates") or ())
        or spec.get("schedulerName") not in (None, "", "default-scheduler", SCHEDULER)
        or any("ephemeral" in volume for volume in spec.get("volumes") or ())
    )


def _preferences(pod: Json) -> Preferences:
    def preferred(kind: str) -> list[Json]:
        return ((pod["spec"].get("affinity") or {}).get(kind) or {}).get(PREFERRED) or []

    return Preferences(
        nodes=tuple(
            (rule["weight"], node_selector({"nodeSelectorTerms": [rule["preference"]]}))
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
    workload = f"{meta['namespace']}/{group}" if group else (controller(pod) or meta).get("uid", "")
    return Contention(resources, workload)


def _names(pod: Json, annotation: str) -> frozenset[str]:
    text = (pod["metadata"].get("annotations") or {}).get(annotation, "")
    return frozenset(text.replace(",", " ").split())


def _share(meta: Json) -> GpuFraction | None:
    annotations = meta.get("annotations") or {}
    try:
        gpu = Gpu.from_annotations(annotations) if REQUEST_ANNOTATION in annotations else None
    except BadShare:  # `References.needs` keeps such a pod pending.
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
    # Before Kubernetes 1.34, the scheduler merges matchLabelKeys into the selector.
    same = (label_in(key, labels[key]) for key in rule.get("matchLabelKeys", ()) if key in labels)
    return Spread(
        topology_key=rule["topologyKey"],
        selector=Selector((*selector(rule.get("labelSelector")).requirements, *same)),
        max_skew=rule["maxSkew"],
        min_domains=rule.get("minDomains", 1),
        honor_affinity=rule.get("nodeAffinityPolicy") != "Ignore",
        honor_taints=rule.get("nodeTaintsPolicy") == "Honor",
    )
