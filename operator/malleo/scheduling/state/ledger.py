"""The one account of the cluster. Events update it in place, and it notes whom they can affect."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from malleo.scheduling.cycle.idle_budget import IdleBudget
from malleo.scheduling.fairshare.tree import Queue
from malleo.scheduling.model.devices import GPU, WHOLE, WHOLE_GPU, Device
from malleo.scheduling.model.pods import PodInfo
from malleo.scheduling.model.selectors import Labels
from malleo.scheduling.model.workload import Workload, WorkloadSpec
from malleo.scheduling.queueing.timers import Agenda
from malleo.scheduling.state.cluster import Allocation, Cluster, Node
from malleo.scheduling.state.disruption_budgets import Budget
from malleo.scheduling.state.resource_quotas import Quota
from malleo.scheduling.state.runtime_estimates import RuntimeEstimates

PASSING_TAINTS = "node.kubernetes.io/"


class Ledger:
    def __init__(self) -> None:
        self.cluster = Cluster()
        self.empty_cluster = Cluster()
        """The same nodes, empty, healthy and uncordoned. What does not fit there never will."""
        self.workloads: dict[str, Workload] = {}
        self.leaving: set[Allocation] = set()
        self.budgets: dict[tuple[str, str], Budget] = {}
        self.bound_queues: dict[str, str] = {}
        """By namespace, the queue that all its pods count in."""
        self.governs: Callable[[str], bool] = lambda node: True
        """Whether this controller, of several, may put pods there."""
        self.shadows: set[str] = set()
        """The UIDs of the workloads that are another controller's."""
        self.barred: set[str] = set()
        self._pods: dict[str, Allocation] = {}
        self._assumed: dict[str, tuple[str, str | None]] = {}
        self._unmade: set[str] = set()
        self._gpus: dict[str, tuple[tuple[Device, ...], bool]] = {}

        self.history = RuntimeEstimates()
        self.credit = IdleBudget()
        self.agenda = Agenda()
        self.changed: set[Workload] = set()
        self.room_changed = False
        self.pods_arrived = False

    @property
    def needs_plan(self) -> bool:
        """Whether anything but time has changed that a plan could act on."""
        agenda = self.agenda
        if self.changed or (self.room_changed and self.cluster.holders):
            return True
        if not (agenda.waiting or agenda.growing or agenda.expectant):
            return False
        company = bool(agenda.sociable or self.cluster.queues.defined)
        return self.room_changed or (self.pods_arrived and company)

    def set_node(self, node: Node) -> None:
        devices, silent = self._gpus.get(node.name, ((), False))
        gpus = max(len(devices), node.allocatable.get(WHOLE_GPU, 0))
        room = {resource: n for resource, n in node.allocatable.items() if resource != GPU}
        room |= {GPU: WHOLE * gpus} if gpus else {}
        barred = node.name in self.barred
        node = replace(node, allocatable=room, devices=devices, agent_silent=silent, barred=barred)
        if self.cluster.nodes.get(node.name) == node:
            return
        old = self._uncount_node(node.name)
        self.cluster.queues.capacity.update(room)
        self.cluster.set_node(node)
        self.agenda.forecasts.clear()
        if node.cost != (old.cost if old else 0):
            self.cluster.dearest = max(abs(each.cost) for each in self.cluster.nodes.values())
        # A plugin that is restarting advertises none, but will again.
        self.cluster.accounts[node.name].require_holders(WHOLE_GPU in room)
        self.empty_cluster.set_node(_at_its_best(node))
        self.room_changed = True

    def set_gpus(self, name: str, devices: tuple[Device, ...], silent: bool = False) -> None:
        self._gpus[name] = devices, silent
        if not devices:
            del self._gpus[name]
        if node := self.cluster.nodes.get(name):
            self.set_node(node)

    def bar(self, names: set[str]) -> None:
        """Keeps new seats off exactly those nodes."""
        changed, self.barred = names ^ self.barred, names
        for name in changed:
            if node := self.cluster.nodes.get(name):
                self.set_node(node)

    def is_settled(self, node: str) -> bool:
        """Whether every pod that this controller means to put there, or to remove, has shown it."""
        return not any(
            seat.pod is None
            or seat.pod in self._assumed
            or (seat in self.leaving and seat.owner is None and not seat.terminating)
            for seat in self.cluster.accounts[node].seats
        )

    def remove_node(self, name: str) -> None:
        self._uncount_node(name)
        self.agenda.forecasts.clear()
        self.cluster.remove_node(name)
        self.empty_cluster.remove_node(name)
        self.room_changed = True

    def set_namespace(self, name: str, labels: Labels, queue: str | None = None) -> None:
        self.cluster.namespaces[name] = self.empty_cluster.namespaces[name] = labels
        self.room_changed = True
        if queue != self.bound_queues.pop(name, None):
            for seat in self._pods.values():
                if seat.owner is None and seat.footprint.namespace == name:
                    self._tag(seat, queue, firm=True)
        if queue is not None:
            self.bound_queues[name] = queue

    def remove_namespace(self, name: str) -> None:
        for cluster in (self.cluster, self.empty_cluster):
            cluster.namespaces.pop(name, None)
        self.bound_queues.pop(name, None)

    def set_queue(self, queue: Queue) -> bool:
        """Says whether that changed anything."""
        if changed := self.cluster.queues.defined.get(queue.name) != queue:
            self.cluster.queues.defined[queue.name] = queue
            self.room_changed = True
        return changed

    def remove_queue(self, name: str) -> None:
        self.cluster.queues.defined.pop(name, None)
        self.room_changed = True

    def set_budget(self, budget: Budget) -> None:
        if self.budgets.get(key := (budget.namespace, budget.name)) != budget:
            self.budgets[key] = budget
            self.room_changed = True

    def remove_budget(self, namespace: str, name: str) -> None:
        self.budgets.pop((namespace, name), None)
        self.room_changed = True

    def set_quota(self, namespace: str, quota: Quota) -> None:
        quotas = self.cluster.quotas[namespace].quotas
        if quotas.get(quota.name) != quota:
            quotas[quota.name] = quota
            self.room_changed = True

    def remove_quota(self, namespace: str, name: str) -> None:
        self.cluster.quotas[namespace].quotas.pop(name, None)
        self.room_changed = True

    def set_pod(
        self,
        uid: str,
        footprint: PodInfo,
        node: str | None,
        leaves_by: float | None = None,
        member: tuple[str, int] | None = None,
        device: str | None = None,
    ) -> bool:
        """Counts a pod, and says whether it has come to a node where no seat awaited it.

        With `leaves_by` it is terminating; `member` confirms a planned seat.
        """
        if node is None:
            node, device = self._assumed.get(uid, (None, None))
        else:
            self._assumed.pop(uid, None)
        device = device if footprint.share else None
        seat = self._pods.get(uid) or self._planned_seat(member)
        unplanned = node is not None and (seat is None or seat.node != node)
        if seat is None:
            queue = self.bound_queues.get(footprint.namespace)
            seat = Allocation(footprint, node, queue=queue, device=device)
            self.cluster.add(seat)
            self.pods_arrived = True
        elif (seat.footprint, seat.node, seat.device) != (footprint, node, device):
            if seat.node is None:
                self.pods_arrived = True
            elif seat.pod is not None or seat.footprint.requests != footprint.requests:
                self.room_changed = True
            with self.cluster.changing(seat):
                seat.footprint, seat.node, seat.device = footprint, node, device
        owner = self.workloads.get(seat.owner or "")
        if owner and owner.may_be_evicted and not owner.is_evictable:  # but is from now on
            self.changed.add(owner)
        seat.pod = uid
        self._pods[uid] = seat
        if leaves_by is not None and not seat.terminating:
            seat.terminating = True
            self.expect_to_leave([seat], leaves_by)
        return unplanned

    def remove_pod(self, uid: str) -> None:
        """The pod has ended or gone. A workload keeps its seat until it releases it."""
        self._assumed.pop(uid, None)
        seat = self._pods.pop(uid, None)
        if seat is not None and seat.owner is None:
            self._vacate(seat)
        elif seat is not None and seat.owner in self.shadows:
            # The shadow's other pods will still end some day, and reservations count on that.
            shadow = self.workloads[seat.owner]
            member = next(member for member, own in shadow.seats.items() if own is seat)
            shadow.finished.add(member)
            self.release(shadow, member, None)
            if not shadow.seats:
                self.withdraw(shadow, None)

    def allocation_of(self, uid: str) -> Allocation | None:
        return self._pods.get(uid)

    def hand_over(self, uid: str, heir: str) -> None:
        """A pod that was assumed before it was made now has a UID of its own."""
        if uid in self._unmade:
            self._unmade.remove(uid)
            self._assumed[heir], self._pods[heir] = self._assumed.pop(uid), self._pods.pop(uid)
            self._pods[heir].pod = heir

    def assume_made(self, uid: str, planned: Allocation) -> None:
        """Counts a pod that is about to be made for the seat."""
        assert planned.node is not None
        self._unmade.add(uid)
        self._assumed[uid] = planned.node, planned.device
        self.set_pod(uid, planned.footprint, None)

    def assume(self, uid: str, node: str, device: str | None = None) -> None:
        """Counts a pod on the node that it is about to be bound to."""
        seat, host = self._pods.get(uid), self.cluster.nodes.get(node)
        if seat is None or seat.node is not None or host is None:
            return
        # Anyone can write a pin. One that can never be honoured must not close the node.
        if all(n <= host.allocatable.get(r, 0) for r, n in seat.footprint.requests.items()):
            self._assumed[uid] = node, device
            self.set_pod(uid, seat.footprint, None)

    def forget(self, uid: str) -> None:
        """It will not be bound there after all."""
        if uid in self._unmade:
            self._unmade.remove(uid)
            self.remove_pod(uid)
        elif self._assumed.pop(uid, None):
            self.set_pod(uid, self._pods[uid].footprint, None)

    def submit(self, workload: Workload, pods: Iterable[tuple[int, str]] = ()) -> None:
        """Adds a workload. One that runs already brings its members' pod UIDs."""
        self.workloads[workload.uid] = workload
        if not workload.target:
            for shape in workload.demand.each or (workload.demand.worker,):
                self.cluster.mix.note(shape.footprint.requests)
        for member, uid in pods:
            if seat := self._pods.get(uid):
                seat.owner = workload.uid
                workload.seats[member] = seat
        self._tag_seats(workload)

    def amend(self, workload: Workload, demand: WorkloadSpec) -> None:
        if workload.demand != demand:
            workload.demand = demand
            self.room_changed |= workload.has_surplus or workload in self.agenda.yielding
            self._tag_seats(workload)

    def settle(self, workload: Workload, now: float) -> None:
        """A start or a rescale has ended, and the workload's gap opens."""
        workload.settled_at, workload.reverting = now, False
        workload.progress.change_pace(now, workload.pace)
        self.changed.add(workload)

    def revert(self, workload: Workload, size: int) -> None:
        """Gives up a rescale. Seats above `size` stay until they are released."""
        workload.target, workload.reverting = size, True
        for member, seat in workload.seats.items():
            if member < size and not seat.terminating:
                seat.leaves_by = None
                self.leaving.discard(seat)
                self.cluster.restate(seat)
        self.changed.add(workload)
        self.room_changed = True

    def shrink(self, workload: Workload, size: int, leaves_by: float) -> None:
        workload.target, workload.settled_at = size, None
        self.expect_to_leave(workload.seats_above(size), leaves_by)

    def evict(self, workload: Workload, newcomer: str, leaves_by: float) -> None:
        workload.evicted_for, workload.settled_at, workload.wait = newcomer, None, None
        self.changed.add(workload)
        self.break_promise(workload)
        self.expect_to_leave(workload.seats.values(), leaves_by)

    def release(self, workload: Workload, member: int, leaves_by: float | None) -> None:
        """Gives up a seat. If its pod still exists, the room stays taken until that has gone,
        which with no `leaves_by` is not expected."""
        seat = workload.seats.pop(member)
        seat.owner = None
        if seat.pod not in self._pods:
            self._vacate(seat)
        elif leaves_by is not None and not seat.terminating:
            self.expect_to_leave([seat], leaves_by)
        self.changed.add(workload)

    def withdraw(self, workload: Workload, leaves_by: float | None) -> None:
        for member in list(workload.seats):
            self.release(workload, member, leaves_by)
        self.break_promise(workload)
        del self.workloads[workload.uid]
        self.shadows.discard(workload.uid)
        if workload in self.agenda.expectant or workload in self.agenda.guarded:
            self.room_changed = True
        self.changed.discard(workload)
        self.agenda.drop(workload)

    def learn(self, workload: Workload, now: float) -> None:
        """It has run to its end."""
        if workload.progress.started_at is not None:
            self.history.record(workload.demand, workload.progress.work(now))

    def expect_to_leave(self, seats: Iterable[Allocation], leaves_by: float) -> None:
        for seat in seats:
            seat.leaves_by = leaves_by
            self.leaving.add(seat)
            self.cluster.restate(seat)
            self.room_changed = True

    def break_promise(self, workload: Workload) -> None:
        if workload.promise is not None:
            for seat in workload.promise.seats.values():
                self._vacate(seat)
            workload.promise = None

    def _planned_seat(self, member: tuple[str, int] | None) -> Allocation | None:
        if member is None or (workload := self.workloads.get(member[0])) is None:
            return None
        seat = workload.seats.get(member[1])
        return seat if seat is not None and seat.pod is None else None

    def _tag_seats(self, workload: Workload) -> None:
        for member, seat in workload.seats.items():
            self._tag(seat, workload.demand.queue, workload.demand.is_firm(member))
        self.changed.add(workload)

    def _tag(self, seat: Allocation, queue: str | None, firm: bool) -> None:
        if (seat.queue, seat.firm) != (queue, firm):
            with self.cluster.changing(seat):
                seat.queue, seat.firm = queue, firm
            self.room_changed = True

    def _uncount_node(self, name: str) -> Node | None:
        if old := self.cluster.nodes.get(name):
            self.cluster.queues.capacity.subtract(old.allocatable)
        return old

    def _vacate(self, seat: Allocation) -> None:
        self.cluster.remove(seat)
        self.leaving.discard(seat)
        self.room_changed = True


def _at_its_best(node: Node) -> Node:
    return replace(
        node,
        taints=tuple(taint for taint in node.taints if not taint.key.startswith(PASSING_TAINTS)),
        ready=True,
        devices=tuple(replace(device, healthy=True) for device in node.devices),
        agent_silent=False,
        cost=0,
        going=False,
        barred=False,
    )
