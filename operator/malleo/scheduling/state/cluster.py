"""Nodes, and the seats that are taken on them.

A seat is the room of one pod. Every seat in the cluster counts in full, whatever its state:

    promised ──► assumed ──► confirmed ──► leaving ──► (removed)
    held for a   planned; no   its pod      shrunk away or terminating;
    workload     pod is seen   exists       expected to be gone by `leaves_by`

So promised room is safe from newcomers, and a terminating pod holds its room. To see the cluster as
it will be, a transaction lifts the leaving seats.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING

from malleo.scheduling.fairshare.tree import NO_QUEUE, QueueTree
from malleo.scheduling.model.devices import HOLDER, WHOLE, Device, DeviceAccount, GpuFraction, Label
from malleo.scheduling.model.pods import Amounts, HostPort, PodInfo
from malleo.scheduling.model.selectors import Labels, Taint
from malleo.scheduling.state.gpu_demand import Mix
from malleo.scheduling.state.resource_quotas import QuotaAccount

if TYPE_CHECKING:
    from malleo.scheduling.placement.node_index import FeasibleNodes


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    allocatable: Amounts
    labels: Labels = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    """Those that forbid scheduling, a cordon included."""
    ready: bool = True
    devices: tuple[Device, ...] = ()
    agent_silent: bool = False
    soft_taints: tuple[Taint, ...] = ()
    cost: float = 0
    going: bool = False
    """Whether a taint says that it is about to be taken away."""
    barred: bool = False
    """Whether another controller has the better claim to it."""


@dataclass(eq=False, slots=True)
class Allocation:
    footprint: PodInfo
    node: str | None
    """None for a pod that waits for another scheduler. It uses only its quota."""
    owner: str | None = None
    """The UID of the workload that holds it."""
    pod: str | None = None
    queue: str | None = None
    """None for a pod that is neither a workload's nor in a namespace that is bound to a queue."""
    firm: bool = True
    """Whether its room cannot be taken back by shrinking or evicting."""
    promised: bool = False
    terminating: bool = False
    leaves_by: float | None = None
    device: str | None = None
    """The GPU that its share is on."""
    holds: str | None = None
    """The GPU that it keeps for others' shares: see `holders`."""


_ALIKE = attrgetter("footprint", "node", "queue", "firm", "device", "holds")


def runs_of(seats: Sequence[Allocation]) -> Iterable[Sequence[Allocation]]:
    """Neighbours that count the same, and so can be charged in one step."""
    return (seats,) if len(seats) == 1 else (list(run) for _, run in groupby(seats, _ALIKE))


def _is_near(old: Amounts, new: Amounts | None) -> bool:
    return new is not None and all(abs(new[name] - n) <= n / 10 for name, n in old.items())


class NodeAccount:
    def __init__(self) -> None:
        self.used: defaultdict[str, int] = defaultdict(int)
        self.ports: dict[int, Counter[HostPort]] = {}
        """By number."""
        self.seats: set[Allocation] = set()
        self.shared: dict[str, DeviceAccount] = {}
        """The GPUs that have a share."""
        self.holders: dict[str, Allocation] = {}
        self.needs_holders = False

    def require_holders(self, needed: bool) -> None:
        self._charge_holders((needed - self.needs_holders) * len(self.shared))
        self.needs_holders = needed

    def charge_ports(self, ports: Iterable[HostPort], times: int) -> None:
        for port in ports:
            users = self.ports.setdefault(port.port, Counter())
            users[port] += times
            if not users[port]:
                del users[port]
            if not users:
                del self.ports[port.port]

    def charge_share(self, device: str, share: GpuFraction, times: int) -> None:
        before = len(self.shared)
        use = self.shared.get(device) or self.shared.setdefault(device, DeviceAccount())
        use.charge(share, times)
        if not use.time:
            del self.shared[device]
        self._charge_holders((len(self.shared) - before) * self.needs_holders)

    def _charge_holders(self, count: int) -> None:
        for resource, amount in HOLDER.items() if count else ():
            self.used[resource] += amount * count


class Cluster:
    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.namespaces: dict[str, Labels] = {}
        # Apart from `nodes`, as pods can be seen before their node and outlive it.
        self.accounts: defaultdict[str, NodeAccount] = defaultdict(NodeAccount)
        self.quotas: defaultdict[str, QuotaAccount] = defaultdict(QuotaAccount)
        self.queues = QueueTree()
        self.seats: set[Allocation] = set()
        self.repellent: set[Allocation] = set()
        """The seats with a required anti-affinity."""
        self.shares: set[Allocation] = set()
        self.holders: set[Allocation] = set()
        self.affinities: dict[Label, Counter[tuple[str, str]]] = {}
        """The node and GPU of each label's shares. Only outsiders can make that more than one."""
        self.shunned: set[str] = set()
        """The nodes on which a holder has lately failed to start."""
        self.mix = Mix()
        self.usage: Mapping[str, Amounts] = {}
        """What is really in use, on the nodes that have a fresh reading."""
        self.dearest = 0.0
        self.used: defaultdict[str, int] = defaultdict(int)
        """By the pods on all nodes."""
        self.rooms: dict[Hashable, FeasibleNodes] = {}
        self.version = 0
        self._by_label: dict[str, dict[str | None, list[str]]] = {}
        self._touched: dict[str, int] = {}
        """The version at which each node last changed, rising."""

    def touch(self, node: str) -> None:
        """Call it for whatever may change which pods fit the node, or how well."""
        self.version += 1
        self._touched.pop(node, None)
        self._touched[node] = self.version

    def set_usage(self, usage: Mapping[str, Amounts]) -> None:
        """Small changes are ignored, since each one has its node scored again."""
        kept = {name: old for name, old in self.usage.items() if _is_near(old, usage.get(name))}
        for name in (self.usage.keys() | usage.keys()) - kept.keys():
            self.touch(name)
        self.usage = {**usage, **kept}

    def restate(self, seat: Allocation) -> None:
        """It has begun or ceased to be promised or leaving, which matters on a shared GPU."""
        if seat.node and seat.device:
            self.touch(seat.node)

    def touched_since(self, version: int) -> Iterator[str]:
        for node, latest in reversed(self._touched.items()):
            if latest <= version:
                return
            yield node

    def nodes_by(self, key: str) -> Mapping[str | None, Sequence[str]]:
        if (found := self._by_label.get(key)) is None:
            found = {}
            for node in self.nodes.values():
                found.setdefault(node.labels.get(key), []).append(node.name)
            if len(found) > 1:  # users choose the keys, so only real ones are kept
                self._by_label[key] = found
        return found

    def set_node(self, node: Node) -> None:
        self.nodes[node.name] = node
        self._by_label.clear()
        self.touch(node.name)

    def remove_node(self, name: str) -> None:
        self._by_label.clear()
        self.nodes.pop(name, None)
        self._drop_unused_account(name)
        self.touch(name)
        if len(self._touched) > 2 * len(self.nodes):  # most of those names are gone for good
            self._touched.clear()
            self.rooms.clear()

    def add(self, *seats: Allocation) -> None:
        self.seats.update(seats)
        for run in runs_of(seats):
            seat = run[0]
            self._charge(seat, len(run))
            if seat.node is None:
                continue
            account = self.accounts[seat.node]
            account.seats.update(run)
            account.charge_ports(seat.footprint.ports, len(run))
            if seat.footprint.anti_affinity:
                self.repellent.update(run)
            if seat.device:
                self.shares.update(run)
            if seat.holds:
                account.holders[seat.holds] = seat
                self.holders.add(seat)

    def remove(self, *seats: Allocation) -> None:
        assert self.seats.issuperset(seats)
        self.seats.difference_update(seats)
        for run in runs_of(seats):
            seat = run[0]
            self._charge(seat, -len(run))
            if seat.node is None:
                continue
            account = self.accounts[seat.node]
            account.seats.difference_update(run)
            account.charge_ports(seat.footprint.ports, -len(run))
            if seat.footprint.anti_affinity:
                self.repellent.difference_update(run)
            if seat.device:
                self.shares.difference_update(run)
            if seat.holds:
                del account.holders[seat.holds]
                self.holders.remove(seat)
            self._drop_unused_account(seat.node)

    @contextmanager
    def changing(self, seat: Allocation) -> Iterator[None]:
        self.remove(seat)
        yield
        self.add(seat)

    def present(self, seats: Iterable[Allocation]) -> list[Allocation]:
        """Those that count here, once each."""
        return list(filter(self.seats.__contains__, dict.fromkeys(seats)))

    def objection(self, seat: Allocation) -> str | None:
        """Why a quota or a queue does not allow the seat, on any node."""
        pod = seat.footprint
        return self.quotas[pod.namespace].objection(pod) or self.queues.objection(
            seat.queue or NO_QUEUE, pod.requests, seat.firm
        )

    def is_bounded(self, namespace: str, queue: str) -> bool:
        """Whether a quota or a queue could object to anything there."""
        return bool(self.quotas[namespace].quotas) or queue in self.queues.defined

    def is_overbooked(self, name: str) -> bool:
        """By pods and planned seats. A promise counts on others' leaving."""
        if (node := self.nodes.get(name)) is None:
            return True
        asked: Counter[str] = Counter()
        shared: Counter[str] = Counter()
        for seat in (seat for seat in self.accounts[name].seats if not seat.promised):
            asked.update(seat.footprint.requests)
            if seat.device and seat.footprint.share:
                shared[seat.device] += seat.footprint.share.time
        return any(amount > node.allocatable.get(r, 0) for r, amount in asked.items()) or any(
            time > WHOLE for time in shared.values()
        )

    def free(self, node: Node, resource: str) -> int:
        return node.allocatable.get(resource, 0) - self.accounts[node.name].used[resource]

    def _drop_unused_account(self, node: str) -> None:
        if node not in self.nodes and not self.accounts[node].seats:
            del self.accounts[node]

    def _charge(self, seat: Allocation, times: int) -> None:
        pod = seat.footprint
        self.quotas[pod.namespace].charge(pod, times)
        if seat.node is None:
            return
        self.touch(seat.node)
        if seat.holds:
            return
        if seat.queue is not None:
            self.queues.charge(seat.queue, pod.requests, seat.firm, times)
        account = self.accounts[seat.node]
        for resource, amount in pod.requests.items():
            account.used[resource] += amount * times
            self.used[resource] += amount * times
        if pod.share and seat.device:
            account.charge_share(seat.device, pod.share, times)
            if label := pod.share.affinity:
                homes = self.affinities.pop(label, Counter())
                if homes := homes + Counter({(seat.node, seat.device): times}):
                    self.affinities[label] = homes
