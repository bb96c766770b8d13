"""The nodes that a pod's claim leaves it."""

from collections import defaultdict
from collections.abc import Iterable

from malleo.api.objects import Json
from malleo.api.quantity import amount
from malleo.controllers.cache.cluster_cache import Mirror
from malleo.controllers.translate import pods as translate
from malleo.scheduling.model.selectors import NodeSelector, NodeTerm, Requirement, Selector

NO_PROVISIONER = "kubernetes.io/no-provisioner"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"


def bound_volume(mirror: Mirror, claim: Json) -> Json | None:
    return mirror.volumes.get(None, claim["spec"].get("volumeName", ""))


def claim_from(mirror: Mirror, namespace: str, ephemeral: Json) -> Json:
    """The claim that Kubernetes will make for an ephemeral volume."""
    spec = {"volumeMode": "Filesystem", **ephemeral["volumeClaimTemplate"]["spec"]}
    if spec.get("storageClassName") is None:
        classes = (each["metadata"] for each in mirror.storage_classes.all(None))
        defaults = [m for m in classes if m.get("annotations", {}).get(DEFAULT_CLASS) == "true"]
        defaults.sort(key=lambda meta: meta["name"])
        if newest := max(defaults, key=lambda meta: meta["creationTimestamp"], default=None):
            spec["storageClassName"] = newest["name"]
    return {"metadata": {"namespace": namespace, "name": ""}, "spec": spec}


def awaits_volume(mirror: Mirror, claim: Json) -> bool:
    """Whether it is to be bound without regard to its pod, whose node depends on the outcome."""
    mode = (_class_of(mirror, claim) or {}).get("volumeBindingMode")
    return mode != "WaitForFirstConsumer" and not claim["spec"].get("volumeName")


def reach(mirror: Mirror, claim: Json) -> tuple[NodeSelector, ...]:
    """kube-scheduler binds an unbound claim, but only on the node that the pod is pinned to."""
    if volume := bound_volume(mirror, claim):
        return translate.volume_affinity(volume)
    if (storage_class := _class_of(mirror, claim)) is None:
        return ()
    if node := claim["metadata"].get("annotations", {}).get(SELECTED_NODE):
        return (translate.only_node(node),)
    if storage_class["provisioner"] != NO_PROVISIONER:
        return *translate.allowed_topologies(storage_class), *_capacity(
            mirror, claim, storage_class
        )
    offers = (translate.volume_affinity(v) for v in mirror.volumes.all(None) if _suits(v, claim))
    terms = (term for offer in offers for term in (offer[0].terms if offer else [NodeTerm()]))
    return (NodeSelector(tuple(dict.fromkeys(terms))),)


def _class_of(mirror: Mirror, claim: Json) -> Json | None:
    return mirror.storage_classes.get(None, claim["spec"].get("storageClassName") or "")


def _capacity(mirror: Mirror, claim: Json, storage_class: Json) -> tuple[NodeSelector, ...]:
    """The nodes on which the class's driver has space for the claim, if the driver says."""
    driver = mirror.csi_drivers.get(None, storage_class["provisioner"])
    if driver is None or not driver["spec"].get("storageCapacity"):
        return ()
    mirror.minding_capacity.add(claim["metadata"]["namespace"])
    size = amount("storage", claim["spec"]["resources"]["requests"]["storage"])
    places = (
        translate.selector(each.get("nodeTopology"))
        for each in mirror.storage_capacities.everywhere()
        if each["storageClassName"] == storage_class["metadata"]["name"]
        and amount("storage", each.get("maximumVolumeSize") or each.get("capacity") or 0) >= size
    )
    return (_any_of(places),)


def _any_of(selectors: Iterable[Selector]) -> NodeSelector:
    """A driver for local disks reports each node apart, and those become one set of values."""
    values, others = defaultdict[str, set[str]](set), []
    for selector in selectors:
        if len(rules := selector.requirements) == 1 and rules[0].operator == "In":
            values[rules[0].key] |= rules[0].values
        else:
            others.append(selector)
    merged = (Selector((Requirement(k, "In", frozenset(v)),)) for k, v in sorted(values.items()))
    return NodeSelector(tuple(map(NodeTerm, dict.fromkeys([*merged, *others]))))


def _suits(volume: Json, claim: Json) -> bool:
    has, wants, meta = volume["spec"], claim["spec"], claim["metadata"]
    holder = has.get("claimRef") or meta
    size = wants["resources"]["requests"]["storage"]
    return (
        (holder.get("namespace"), holder.get("name")) == (meta["namespace"], meta["name"])
        and all(has.get(key) == wants.get(key) for key in ("storageClassName", "volumeMode"))
        and set(wants["accessModes"]) <= set(has["accessModes"])
        and amount("storage", has["capacity"]["storage"]) >= amount("storage", size)
        and translate.selector(wants.get("selector", {})).matches(
            volume["metadata"].get("labels", {})
        )
    )
