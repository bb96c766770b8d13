"""What the planner knows of a pod: what it takes (Footprint) and where it may go (Shape)."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from malleo.scheduling.model.devices import GpuFraction
from malleo.scheduling.model.selectors import Labels, NodeSelector, Selector, Taint, Toleration

Amounts = Mapping[str, int]
"""By resource name: millicores of cpu, and whole units (bytes, devices, pods) of the rest."""


@dataclass(frozen=True, slots=True)
class HostPort:
    port: int
    protocol: str = "TCP"
    address: str = ""
    """Empty for every address."""

    def collides(self, other: "HostPort") -> bool:
        apart = self.address and other.address and self.address != other.address
        return (self.port, self.protocol) == (other.port, other.protocol) and not apart


@dataclass(frozen=True, slots=True)
class PodTerm:
    """The pods that a required affinity or anti-affinity is about."""

    topology_key: str
    selector: Selector
    namespaces: frozenset[str]
    namespace_selector: Selector | None = None

    def selects(self, pod: "PodInfo", namespaces: Mapping[str, Labels]) -> bool:
        in_scope = pod.namespace in self.namespaces or (
            self.namespace_selector is not None
            and self.namespace_selector.matches(namespaces.get(pod.namespace, {}))
        )
        return in_scope and self.selector.matches(pod.labels)


@dataclass(frozen=True, slots=True)
class Spread:
    """A topology spread constraint that says DoNotSchedule."""

    topology_key: str
    selector: Selector
    max_skew: int = 1
    min_domains: int = 1
    honor_affinity: bool = True
    honor_taints: bool = False


@dataclass(frozen=True, slots=True)
class Contention:
    """Resources that no request counts, such as memory bandwidth, and who leans on them."""

    resources: frozenset[str]
    workload: str


@dataclass(frozen=True, slots=True)
class Preferences:
    """They rank nodes, and rule none out."""

    nodes: tuple[tuple[int, NodeSelector], ...] = ()
    pods: tuple[tuple[int, PodTerm], ...] = ()
    """With a negative weight for an anti-affinity."""
    data_labels: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class PodInfo:
    """All that one pod means to the others. The ledger holds one for each pod of the cluster."""

    namespace: str
    requests: Amounts
    labels: Labels = field(default_factory=dict)
    ports: tuple[HostPort, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    charges: Amounts = field(default_factory=dict)
    """What it costs a ResourceQuota, under the quota's names (`limits.cpu`)."""
    scopes: frozenset[tuple[str, str]] = frozenset()
    """The quota scopes that it falls in, as labels."""
    share: GpuFraction | None = None
    """Its time is among the requests too, for queues to count."""
    contention: Contention | None = None


@dataclass(frozen=True)
class PodTemplateInfo:
    footprint: PodInfo
    node_affinity: tuple[NodeSelector, ...] = ()
    volume_affinity: tuple[NodeSelector, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    preferences: Preferences = Preferences()
    index_label: str | None = None
    """The label, if any, that tells pods of this shape apart."""
    refused_on: frozenset[str] = frozenset()
    """The nodes to which kube-scheduler would not bind such a pod."""

    @property
    def rule_count(self) -> int:
        """Roughly how many comparisons it takes to judge one node for it."""
        pod, preferences = self.footprint, self.preferences
        nodes = (*self.node_affinity, *(selector for _, selector in preferences.nodes))
        pods: list[PodTerm | Spread] = [*pod.anti_affinity, *self.affinity, *self.spread]
        pods += (term for _, term in preferences.pods)
        selectors = [term.selector for term in pods]
        selectors += (s for each in nodes for t in each.terms for s in (t.labels, t.fields))
        lists = pod.requests, pod.ports, self.tolerations, preferences.data_labels, pods
        return sum(map(len, lists)) + sum(len(each.requirements) for each in selectors)

    @property
    def needs_company(self) -> bool:
        """Whether another pod's arrival can make this one fit."""
        return bool(self.affinity or self.spread)

    @cached_property
    def minds_neighbours(self) -> bool:
        return self.needs_company or bool(self.footprint.anti_affinity or self.footprint.ports)

    @cached_property
    def kind(self) -> Hashable:
        """Pods of one kind have room on the same nodes, and like them equally well."""
        pod = self.footprint
        rules = self.node_affinity, self.volume_affinity, self.tolerations, self.refused_on
        likes = self.preferences, pod.contention
        return key_of(frozenset(pod.requests.items()), pod.ports, pod.share, rules, likes)

    @cached_property
    def likeness(self) -> Hashable:
        """All but its labels. Pods that are alike can be placed in one pass."""
        pod = self.footprint
        account = pod.namespace, frozenset(pod.charges.items()), pod.scopes
        return key_of(self.kind, account, pod.anti_affinity, self.affinity, self.spread)

    def footprint_of(self, index: int) -> PodInfo:
        if self.index_label is None:
            return self.footprint
        labels = {**self.footprint.labels, self.index_label: str(index)}
        return replace(self.footprint, labels=labels)

    def untolerated(self, taints: tuple[Taint, ...]) -> Taint | None:
        for taint in taints:
            if not any(toleration.tolerates(taint) for toleration in self.tolerations):
                return taint
        return None


@lru_cache(maxsize=2**16)
def key_of(*parts: Hashable) -> Hashable:
    """Quick to look up: a set keeps its hash, and equal keys are mostly the same object."""
    return frozenset([parts])
