"""Answers whether and where a workload's pods fit. No method leaves the cluster changed.

Most methods take `without`, the allocations to pretend are gone.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from operator import attrgetter

import numpy as np

from malleo.scheduling.model.nodes import Allocation
from malleo.scheduling.model.podsets import PodId, PodSet, Request, usage_of
from malleo.scheduling.model.workload import Placement, Workload
from malleo.scheduling.placement.gang import Gang, PlacementFailure, depends_only_on_resources
from malleo.scheduling.placement.node_index import NodeIndex, Score
from malleo.scheduling.state.cluster import Cluster, Freed

_TERMS = attrgetter("info", "queue", "reclaimable")


class Placer:
    def __init__(self, cluster: Cluster, score: Score) -> None:
        self.cluster = cluster
        self.index = NodeIndex(cluster, score)

    def place(
        self,
        workload: Workload,
        request: Request,
        without: Iterable[Allocation] = (),
        explain: bool = False,
    ) -> Placement | PlacementFailure:
        with self.cluster.trial():
            self.cluster.remove(without)
            return Gang(self.index, workload, explain).place(request)

    def place_as_many(
        self,
        workload: Workload,
        pod_set: PodSet,
        pods: Sequence[PodId],
        without: Iterable[Allocation] = (),
    ) -> Placement:
        with self.cluster.trial():
            self.cluster.remove(without)
            return Gang(self.index, workload).place_as_many(pod_set, pods)

    def has_label(self, key: str) -> bool:
        return bool((self.index.table.label(key).codes > 0).any())

    def free_count(self, pod_set: PodSet) -> int:
        """For how many of the set's pods there are resources now."""
        return self.index.feasible(pod_set.template).total

    def might_fit(
        self, workload: Workload, request: Request, freed: Freed, caps: Freed | None = None
    ) -> bool:
        """A quick bound that takes each pod set by itself, and leaves out queues and quotas."""
        for pod_set, pods in request:
            if self.most_fitting(workload, pod_set, freed, caps) < len(pods):
                return False
        return True

    def most_fitting(
        self, workload: Workload, pod_set: PodSet, freed: Freed, caps: Freed | None = None
    ) -> int:
        feasible, topology = self.index.feasible(pod_set.template), workload.spec.topology
        changes = feasible.changes_with(freed, caps) if freed or caps else {}
        confined = topology.key if topology and topology.required else None
        if not confined and not pod_set.exclusive_key:
            return feasible.total + sum(changes.values())
        counts, table = feasible.counts.copy(), self.index.table
        counts[list(changes)] += np.array(list(changes.values()), counts.dtype)
        if pod_set.exclusive_key:
            counts[(counts > 1) & (table.label(pod_set.exclusive_key).codes > 0)] = 1
        if not confined:
            return int(counts.sum())
        # A workload with pods in several domains, as after a node was relabelled, may use them all.
        by_domain = table.label(confined).totals(counts).values()
        return sum(by_domain) if workload.allocations else max(by_domain, default=0)

    def fits(self, workload: Workload, request: Request, without: Iterable[Allocation]) -> bool:
        """Counts settle most cases, and only the rest are placed pod by pod."""
        cluster, gone = self.cluster, list(without)
        freed, spare = cluster.freed_by(gone), []
        for pod_set, pods in request:
            spare.append(self.most_fitting(workload, pod_set, freed) - len(pods))
            if spare[-1] < 0:
                return False
        if self.is_over_quota(workload, request, gone):
            return False
        exact = not (cluster.gpus.shares and any(each.device for each in gone))
        if exact and self._fits_in_any_order(workload, request, spare):
            return True
        return not isinstance(self.place(workload, request, gone), PlacementFailure)

    def is_over_quota(
        self, workload: Workload, request: Request, without: Sequence[Allocation] = ()
    ) -> bool:
        """Whether the queue, or a ResourceQuota for any one of the pod sets, would object."""
        cluster, spec = self.cluster, workload.spec
        if not cluster.is_bounded(spec.namespace, spec.queue):
            return False
        quota = cluster.quotas[spec.namespace]
        kept = [(s, [pod for pod in pods if not spec.is_reclaimable(pod)]) for s, pods in request]

        def objects() -> bool:
            over = any(quota.objection(each.template.pod, len(pods)) for each, pods in request)
            return over or bool(
                cluster.queues.objection(spec.queue, usage_of(request), usage_of(kept))
            )

        if not objects():
            return False
        with cluster.trial():
            cluster.remove(
                each
                for each in without
                if each.queue == spec.queue
                or (quota.quotas and each.info.namespace == spec.namespace)
            )
            return not without or objects()

    def within_quota(self, workload: Workload, pods: Iterable[PodId]) -> list[PodId]:
        """The first of the pods that queues and quotas would allow, if there were nodes."""
        allowed: list[PodId] = []
        with self.cluster.trial():
            for pod in pods:
                allocation = workload.new_allocation(workload.spec.sets[pod.set], pod, "")
                if self.cluster.objection(allocation):
                    break
                self.cluster.add([allocation])
                allowed.append(pod)
        return allowed

    def still_fit(
        self, workload: Workload, placement: Placement, without: Iterable[Allocation]
    ) -> bool:
        """Whether the pods could take the very places that were found for them earlier."""
        if not {pod.set for pod in placement} <= workload.spec.sets.keys():
            return False
        with self.cluster.trial():
            self.cluster.remove(without)
            return all(
                self._take_again(workload, pod_set, {pod: placement[pod] for pod in pods})
                for pod_set, pods in workload.spec.by_set(placement)
            )

    def _fits_in_any_order(self, workload: Workload, request: Request, spare: list[int]) -> bool:
        """True if each set has places to spare for all that the other sets could displace."""
        if len(request) > 1 and self.cluster.quotas[workload.spec.namespace].quotas:
            return False
        for (pod_set, _), places in zip(request, spare, strict=True):
            if not depends_only_on_resources(self.index, workload, pod_set):
                return False
            for other, pods in request:
                if other is not pod_set:
                    theirs, own = other.template.pod.requests, pod_set.template.pod.requests
                    places -= len(pods) * max(-(-theirs.get(r, 0) // n) for r, n in own.items())
            if places < 0:
                return False
        return True

    def _take_again(self, workload: Workload, pod_set: PodSet, old: Placement) -> bool:
        if pod_set.pods and any(pod.number >= len(pod_set.pods) for pod in old):
            return False
        new = [workload.new_allocation(pod_set, pod, each.node) for pod, each in old.items()]
        if list(map(_TERMS, new)) != list(map(_TERMS, old.values())):
            return False
        if self.is_over_quota(workload, [(pod_set, list(old))]):
            return False
        if depends_only_on_resources(self.index, workload, pod_set):
            feasible, wanted = self.index.feasible(pod_set.template), Counter(a.node for a in new)
            fitting = all(count <= feasible.count_on(node) for node, count in wanted.items())
            self.cluster.add(new)
            return fitting
        for allocation, before in zip(new, old.values(), strict=True):
            allocation.device = before.device
            if not self._is_feasible(pod_set, allocation):
                return False
            self.cluster.add([allocation])
        return True

    def _is_feasible(self, pod_set: PodSet, allocation: Allocation) -> bool:
        feasible, node = self.index.feasible(pod_set.template), allocation.node or ""
        if not feasible.count_on(node):
            return False
        rules = self.index.affinity.ruled_out(pod_set.template, allocation.info)
        devices = [device and device.id for device in feasible.devices_on(node)]
        row = self.index.table.rows[node]
        return allocation.device in devices and not any(mask[row] for _, mask in rules)
