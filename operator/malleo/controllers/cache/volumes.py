"""Works out to which nodes a pod's volume claims confine the pod."""

from collections import defaultdict
from collections.abc import Iterable

from malleo.api.objects import Json
from malleo.api.quantity import amount
from malleo.controllers.cache.cluster_cache import DEFAULT, ClusterCache
from malleo.controllers.cache.indexes import Reader
from malleo.controllers.translate import selectors as translate
from malleo.scheduling.model.selectors import NodeSelector, NodeTerm, Requirement, Selector

NO_PROVISIONER = "kubernetes.io/no-provisioner"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
ZONE, REGION = translate.ZONE_LABELS


class Volumes:
    def __init__(self, cache: ClusterCache, reader: Reader) -> None:
        self._cache = cache
        self._reader = reader

    def bound_volume(self, claim: Json) -> Json | None:
        return self._reader.one(self._cache.volumes, claim["spec"].get("volumeName", ""))

    def ephemeral_claim(self, namespace: str, ephemeral: Json) -> Json:
        """The claim that Kubernetes will create for an ephemeral volume."""
        spec = {"volumeMode": "Filesystem", **ephemeral["volumeClaimTemplate"]["spec"]}
        if spec.get("storageClassName") is None:
            classes = self._reader.all(self._cache.storage_classes, DEFAULT).values()
            defaults = sorted((each["metadata"] for each in classes), key=lambda m: m["name"])
            if newest := max(defaults, key=lambda meta: meta["creationTimestamp"], default=None):
                spec["storageClassName"] = newest["name"]
        return {"metadata": {"namespace": namespace, "name": ""}, "spec": spec}

    def awaits_volume(self, claim: Json) -> bool:
        """Whether the claim must be bound before its pod's node can be chosen."""
        mode = (self._class_of(claim) or {}).get("volumeBindingMode")
        return mode != "WaitForFirstConsumer" and not claim["spec"].get("volumeName")

    def node_affinity(self, claim: Json) -> tuple[NodeSelector, ...]:
        """kube-scheduler binds an unbound claim, but only on the node that the pod is pinned to."""
        if volume := self.bound_volume(claim):
            return translate.volume_affinity(volume)
        if (storage_class := self._class_of(claim)) is None:
            return ()
        if node := claim["metadata"].get("annotations", {}).get(SELECTED_NODE):
            return (translate.only_node(node),)
        if storage_class["provisioner"] != NO_PROVISIONER:
            with_space = self._nodes_with_space(claim, storage_class)
            return *translate.allowed_topologies(storage_class), *with_space
        volumes = self._reader.all(self._cache.volumes, (storage_class["metadata"]["name"],))
        offers = (translate.volume_affinity(v) for v in volumes.values() if _suits(v, claim))
        terms = (term for offer in offers for term in (offer[0].terms if offer else [NodeTerm()]))
        return (NodeSelector(tuple(dict.fromkeys(terms))),)

    def future_topology(self, claim: Json, affinity: Iterable[NodeSelector]) -> str | None:
        """For a claim that is bound for its first pod: the node label whose value that decides.

        `affinity` is the claim's node affinity. If it has several keys, the narrowest counts.
        """
        is_decided = SELECTED_NODE in claim["metadata"].get("annotations", {})
        if is_decided or claim["spec"].get("volumeName") or not self._class_of(claim):
            return None
        rules = (r for each in affinity for term in each.terms for r in term.labels.requirements)
        keys = {rule.key for rule in rules if rule.operator == "In"}
        is_disk = {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(claim["spec"]["accessModes"])
        if not keys and is_disk and self._cache.nodes.in_zones:
            return ZONE
        return min(keys, key=lambda key: (key == REGION, key == ZONE, key), default=None)

    def _class_of(self, claim: Json) -> Json | None:
        name = claim["spec"].get("storageClassName")
        return self._reader.one(self._cache.storage_classes, name) if name else None

    def _nodes_with_space(self, claim: Json, storage_class: Json) -> tuple[NodeSelector, ...]:
        """Empty unless the class's driver reports its capacity."""
        driver = self._reader.one(self._cache.csi_drivers, storage_class["provisioner"])
        if driver is None or not driver["spec"].get("storageCapacity"):
            return ()
        size = amount("storage", claim["spec"]["resources"]["requests"]["storage"])
        reports = self._reader.all(
            self._cache.storage_capacities, storage_class["metadata"]["name"]
        )
        places = (
            translate.selector(each.get("nodeTopology"))
            for each in reports.values()
            if amount("storage", each.get("maximumVolumeSize") or each.get("capacity") or 0) >= size
        )
        return (_any_of(places),)


def _any_of(selectors: Iterable[Selector]) -> NodeSelector:
    """A driver for local disks reports each node separately, so such selectors are merged."""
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
        and has.get("volumeMode") == wants.get("volumeMode")
        and set(wants["accessModes"]) <= set(has["accessModes"])
        and amount("storage", has["capacity"]["storage"]) >= amount("storage", size)
        and translate.selector(wants.get("selector", {})).matches(
            volume["metadata"].get("labels", {})
        )
    )
