"""Keeps the ledger, and the few other facts that reconcilers need, current with the cluster."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace

from malleo.api.gpu import DEVICE_ANNOTATION
from malleo.api.objects import COST_ANNOTATION, NODE_ANNOTATION, QUEUE_LABEL, Json, owner_of
from malleo.controllers import members, placeholderpods
from malleo.controllers.cache.binding_refusals import Refusals
from malleo.controllers.cache.gpu_nodes import GpuNodes
from malleo.controllers.cache.indexes import PodIndex, Store
from malleo.controllers.cache.node_loss import NodeLoss
from malleo.controllers.cache.terminating import Terminating
from malleo.controllers.members import GangKey, Member
from malleo.controllers.namesakes import Namesakes
from malleo.controllers.options import Disruption
from malleo.controllers.placeholderpods import Placeholder
from malleo.controllers.translate import holder_pods as gpupods
from malleo.controllers.translate import pod_view as jobpods
from malleo.controllers.translate import pods as translate
from malleo.controllers.translate.holder_pods import Holder, SharedPod
from malleo.controllers.translate.pod_view import JobPod
from malleo.kube import resources
from malleo.kube.client import Client
from malleo.kube.events import Recorder
from malleo.kube.watch import Watch
from malleo.runtimes.job import private_name_of
from malleo.scheduling.model.devices import is_unnamed
from malleo.scheduling.model.pods import PodInfo
from malleo.scheduling.state.cluster import Node
from malleo.scheduling.state.ledger import Ledger

WHOLE_NODE = {"pods": 10**6}
"""What a pod is taken to request if that cannot be read."""

NameKey = tuple[str, str]
"""A namespace and a name."""


class Mirror:
    def __init__(
        self,
        kube: Client,
        ledger: Ledger,
        namespace: str,
        events: Recorder,
        disruption: Disruption,
    ) -> None:
        self._termination_taints = disruption.termination_taints
        self.node_loss = NodeLoss(disruption.node_loss_seconds)
        self.terminating = Terminating(disruption.reclaim_grace_seconds)
        self.refusals = Refusals(lambda namespace: self.setting_changed(namespace))
        self.namesakes = Namesakes()
        self.node_troubled: Callable[[str], None] = lambda name: None
        """It has gone, or its readiness, cordon or taints have changed."""
        self._events = events
        self._bad_costs: dict[str, str] = {}
        self.namespace = namespace
        """The operator's own."""
        self.ledger_changed: Callable[[], None] = lambda: None
        self.quota_changed: Callable[[str], None] = lambda namespace: None
        self.setting_changed: Callable[[str | None], None] = lambda namespace: None
        """Something that workloads' demands depend on has changed, there or (None) cluster-wide."""

        self.priority_classes = Store(self._setting_changed)
        self.limit_ranges = Store(self._setting_changed)
        self.claims = Store(self._setting_changed)
        self.storage_classes = Store(self._setting_changed)
        self.volumes = Store(self._volume_changed)
        self.csi_drivers = Store(self._setting_changed)
        self.storage_capacities = Store(self._capacity_changed)
        self.minding_capacity: set[str] = set()
        """The namespaces with a workload whose nodes have depended on those."""
        self._ledger = ledger
        self.queues = Store(lambda queue: self.ledger_changed())
        self.job_pods = PodIndex[NameKey, JobPod]()
        """Under a job's name are its own pods, and those of any earlier job of that name."""
        self.members = PodIndex[GangKey, Member]()
        self.shared_pods = PodIndex[NameKey, SharedPod]()
        self.placeholders = PodIndex[NameKey, Placeholder]()
        """By namespace and owner's UID."""
        self.holders = PodIndex[str, Holder]()
        """By node."""
        self.sharers: dict[str, NameKey] = {}
        """The names of all pods that are on a shared GPU, by UID."""
        self.gpu_nodes = GpuNodes(ledger, lambda: self.ledger_changed())
        self.own_budgets: dict[NameKey, tuple[str, int]] = {}
        """By a job's namespace and UID: its budget's UID, and how many pods that holds."""
        self._budget_owners: dict[str, NameKey] = {}
        self.intruders: set[str] = set()
        """Pods that a former leader's last requests have put on a node with no room for them."""
        self._expected: dict[str, NameKey] = {}

        self.pods = Watch(kube, resources.PODS, self._pod, self._pod_gone)
        # Rights that were written by hand for an older release may not allow these.
        optional = [
            Watch(
                kube, resources.SERVICES, self.namesakes.see_service, self.namesakes.service_gone
            ),
            Watch(kube, resources.CSI_DRIVERS, self.csi_drivers.put, self.csi_drivers.remove),
            Watch(
                kube,
                resources.STORAGE_CAPACITIES,
                self.storage_capacities.put,
                self.storage_capacities.remove,
            ),
        ]
        for watch in optional:
            watch.optional = True
        self.watches = [
            self.pods,
            *optional,
            Watch(kube, resources.NODES, self._node, self._node_gone),
            Watch(kube, resources.NAMESPACES, self._namespace, self._namespace_gone),
            Watch(kube, resources.QUOTAS, self._quota, self._quota_gone),
            Watch(kube, resources.BUDGETS, self._budget, self._budget_gone),
            Watch(kube, resources.QUEUES, self._queue, self._queue_gone),
            Watch(kube, resources.GPU_NODES, self.gpu_nodes.put, self.gpu_nodes.remove),
            *(
                Watch(kube, resource, store.put, store.remove)
                for resource, store in (
                    (resources.PRIORITY_CLASSES, self.priority_classes),
                    (resources.LIMIT_RANGES, self.limit_ranges),
                    (resources.CLAIMS, self.claims),
                    (resources.STORAGE_CLASSES, self.storage_classes),
                    (resources.VOLUMES, self.volumes),
                )
            ),
        ]

    async def synced(self) -> None:
        await asyncio.gather(*(watch.synced.wait() for watch in self.watches))

    def expect(self, gang: GangKey, member: Member) -> None:
        """Adds a member that stands for a pod until its maker has made it."""
        self._expected[member.uid] = gang.namespace, member.name
        self.members.put(gang, member.uid, member)

    def expects(self, uid: str) -> bool:
        return uid in self._expected

    def expect_no_more(self, uid: str) -> None:
        if uid in self._expected:
            del self._expected[uid]
            self.members.remove(uid)

    def _setting_changed(self, obj: Json) -> None:
        self.setting_changed(obj["metadata"].get("namespace"))

    def _volume_changed(self, volume: Json) -> None:
        self.setting_changed(volume.get("spec", {}).get("claimRef", {}).get("namespace"))

    def _capacity_changed(self, _capacity: Json) -> None:
        for namespace in self.minding_capacity:
            self.setting_changed(namespace)

    def _pod(self, pod: Json) -> None:
        try:
            self._read_pod(pod)
        except Exception:
            self._hold_room(pod)
            raise
        finally:
            self.ledger_changed()

    def _hold_room(self, pod: Json) -> None:
        """A pod that cannot be read still runs on its node."""
        meta = pod["metadata"]
        if _has_ended(pod):
            self._ledger.remove_pod(meta["uid"])
        elif node := pod["spec"].get("nodeName"):
            try:
                footprint = translate.footprint(pod)
            except Exception:
                footprint = PodInfo(meta["namespace"], WHOLE_NODE)
            device = meta.get("annotations", {}).get(DEVICE_ANNOTATION)
            self._ledger.set_pod(meta["uid"], footprint, node, device=device)

    def _read_pod(self, pod: Json) -> None:
        meta, node = pod["metadata"], pod["spec"].get("nodeName")
        uid, annotations = meta["uid"], meta.get("annotations", {})
        if placeholder := placeholderpods.parse(pod):
            self.placeholders.put((meta["namespace"], placeholder.owner), uid, placeholder)
            return
        member = None
        if ours := jobpods.parse(pod):
            node = node or annotations.get(NODE_ANNOTATION)
            member = self._job_pod(meta["namespace"], ours)
        else:
            self.job_pods.remove(uid)
        placed_by_malleo = bool(ours) or members.is_placed_by_malleo(pod)
        if not placed_by_malleo:  # kube-scheduler has preempted others to make that room for it
            node = node or pod.get("status", {}).get("nominatedNodeName") or None
        self.namesakes.see_pod(meta, bool(ours))
        self.refusals.see(pod)
        self._shared_pod(meta, gpupods.shared_pod(pod))
        if not ours and (gang := members.key_of(pod)):
            self.members.put(gang, uid, members.parse(pod))
        else:
            self.members.remove(uid)

        if device := annotations.get(DEVICE_ANNOTATION):
            self.sharers[uid] = meta["namespace"], meta["name"]
        ended = _has_ended(pod)
        if member or not ended:
            leaves_by = self.terminating.see(meta, placed_by_malleo, time.time())
            device = None if is_unnamed(device) else device
            unplanned = self._ledger.set_pod(
                uid, translate.footprint(pod), node, leaves_by, member, device
            )
            if unplanned and placed_by_malleo and self._overbooks(uid):
                self.intruders.add(uid)
        if ended:
            self._ledger.remove_pod(uid)
        if holder := gpupods.holder(pod, self.namespace):
            self.holders.put(holder.node, uid, holder)

    def _overbooks(self, uid: str) -> bool:
        seat, cluster = self._ledger.allocation_of(uid), self._ledger.cluster
        known = all(watch.synced.is_set() for watch in self.watches)
        return bool(
            known and seat and seat.node in cluster.nodes and cluster.is_overbooked(seat.node or "")
        )

    def _job_pod(self, namespace: str, pod: JobPod) -> tuple[str, int] | None:
        """Returns the seat that it confirms, if it is new: an old one may have its number."""
        key = namespace, pod.job_name
        old = self.job_pods.of(key).get(pod.uid)
        self.job_pods.put(key, pod.uid, pod.following(old))
        # A pod of any name, in any namespace, can give the UID of another's job.
        workload = self._ledger.workloads.get(pod.job_uid)
        is_its_job = workload is not None and workload.name == "/".join(key)
        return (pod.job_uid, pod.member) if is_its_job and not old else None

    def _shared_pod(self, meta: Json, pod: SharedPod | None) -> None:
        if pod is None:
            self.shared_pods.remove(meta["uid"])
            return
        if self._expected.get(pod.owner) == (meta["namespace"], meta["name"]):
            self._ledger.hand_over(pod.owner, pod.uid)
            self.expect_no_more(pod.owner)
        self.shared_pods.put((meta["namespace"], meta["name"]), pod.uid, pod)

    def _pod_gone(self, pod: Json) -> None:
        uid = pod["metadata"]["uid"]
        self._ledger.remove_pod(uid)
        self.sharers.pop(uid, None)
        self.intruders.discard(uid)
        self.refusals.forget(uid)
        for index in (
            self.job_pods,
            self.members,
            self.shared_pods,
            self.holders,
            self.placeholders,
            self.namesakes.pods,
            self.terminating.slow,
        ):
            index.remove(uid)
        self.ledger_changed()

    def _node(self, node: Json) -> None:
        name = node["metadata"]["name"]
        old = self._ledger.cluster.nodes.get(name)
        self.node_loss.see(name, *translate.readiness(node), time.time())
        try:
            new = translate.node(node, self._termination_taints)
        except Exception:  # its pods stay, and it gets no more
            self._ledger.set_node(replace(old or Node(name, {}), allocatable={}))
            raise
        self._ledger.set_node(new)
        if old and (old.ready, old.taints, old.going) != (new.ready, new.taints, new.going):
            self.node_troubled(new.name)
        self._mind_cost(node)
        self.ledger_changed()

    def _mind_cost(self, node: Json) -> None:
        meta, known = node["metadata"], self._bad_costs.pop(node["metadata"]["name"], None)
        if translate.cost(node) is None:
            text = self._bad_costs[meta["name"]] = meta["annotations"][COST_ANNOTATION][:40]
            about = {"kind": "Node", "name": meta["name"], "uid": meta["uid"]}
            if text != known:
                message = (
                    f"the annotation {COST_ANNOTATION} is {text!r}, not a number; it counts as 0"
                )
                self._events.record(about, "InvalidCost", message, warning=True)

    def _node_gone(self, node: Json) -> None:
        self._bad_costs.pop(node["metadata"]["name"], None)
        self.node_loss.forget(node["metadata"]["name"])
        self._ledger.remove_node(node["metadata"]["name"])
        self.node_troubled(node["metadata"]["name"])
        self.ledger_changed()

    def _namespace(self, namespace: Json) -> None:
        meta = namespace["metadata"]
        labels = meta.get("labels", {})
        self._ledger.set_namespace(meta["name"], labels, labels.get(QUEUE_LABEL) or None)
        self.setting_changed(meta["name"])
        self.ledger_changed()

    def _namespace_gone(self, namespace: Json) -> None:
        self._ledger.remove_namespace(namespace["metadata"]["name"])

    def _quota(self, quota: Json) -> None:
        self._ledger.set_quota(quota["metadata"]["namespace"], translate.quota(quota))
        self.quota_changed(quota["metadata"]["namespace"])
        self.ledger_changed()

    def _quota_gone(self, quota: Json) -> None:
        self._ledger.remove_quota(quota["metadata"]["namespace"], quota["metadata"]["name"])
        self.quota_changed(quota["metadata"]["namespace"])
        self.ledger_changed()

    def _budget(self, budget: Json) -> None:
        meta, owner = budget["metadata"], owner_of(budget, "ElasticJob")
        if owner and meta["name"] == private_name_of(owner["name"], owner["uid"]):
            # It is against drains, and not against Malleo.
            job = self._budget_owners[meta["uid"]] = meta["namespace"], owner["uid"]
            self.own_budgets[job] = meta["uid"], budget["spec"].get("minAvailable", -1)
            return
        self._ledger.set_budget(translate.budget(budget))
        self.ledger_changed()

    def _budget_gone(self, budget: Json) -> None:
        uid = budget["metadata"]["uid"]
        job = self._budget_owners.pop(uid, None)
        if job in self.own_budgets and self.own_budgets[job][0] == uid:
            del self.own_budgets[job]
        self._ledger.remove_budget(budget["metadata"]["namespace"], budget["metadata"]["name"])
        self.ledger_changed()

    def _queue(self, queue: Json) -> None:
        if self._ledger.set_queue(translate.queue(queue)):
            self.setting_changed(None)
        self.queues.put(queue)

    def _queue_gone(self, queue: Json) -> None:
        self._ledger.remove_queue(queue["metadata"]["name"])
        self.setting_changed(None)
        self.queues.remove(queue)


def _has_ended(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
