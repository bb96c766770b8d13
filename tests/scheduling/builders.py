"""A ledger, and the part of a controller that the planner's tests need."""

from dataclasses import fields, replace
from itertools import count

from malleo.scheduling.cycle.plan import plan
from malleo.scheduling.cycle.state import Plan
from malleo.scheduling.model.devices import GPU, Device, GpuFraction
from malleo.scheduling.model.pods import PodInfo, PodTemplateInfo, PodTerm
from malleo.scheduling.model.selectors import NodeSelector, NodeTerm, Requirement, Selector
from malleo.scheduling.model.workload import Workload, WorkloadSpec
from malleo.scheduling.policies.paper import Paper
from malleo.scheduling.state.cluster import Node
from malleo.scheduling.state.ledger import Ledger


def node(name, cpu=4, labels=None, taints=(), ready=True, **more):
    labels = {"host": name, **(labels or {})}
    return Node(name, {"cpu": cpu, "pods": 110, **more}, labels, tuple(taints), ready)


def footprint(cpu=1, namespace="default", labels=None, ports=(), anti_affinity=(), **more):
    requests = {name: amount for name, amount in {"cpu": cpu, "pods": 1, **more}.items() if amount}
    return PodInfo(namespace, requests, labels or {}, ports, anti_affinity, charges=requests)


def shape(cpu=1, **more):
    rules = [field.name for field in fields(PodTemplateInfo)]
    given = {name: more.pop(name) for name in rules if name in more}
    return PodTemplateInfo(footprint(cpu, **more), **given)


def share(time, cpu=0, namespace="default", **terms):
    """The shape of a pod with that many thousandths of a GPU."""
    for label in {"affinity", "anti_affinity", "exclusion"} & terms.keys():
        terms[label] = terms[label] and (namespace, terms[label])
    return PodTemplateInfo(
        replace(footprint(cpu, namespace, **{GPU: time}), share=GpuFraction(time, **terms))
    )


def gpus(*names, model="A100", memory=40):
    return tuple(Device(name, model, memory) for name in names)


def having(**labels):
    return Selector(tuple(Requirement(k, "In", frozenset([v])) for k, v in labels.items()))


def on(**labels):
    return (NodeSelector((NodeTerm(having(**labels)),)),)


def term(key, **labels):
    return (PodTerm(key, having(**labels), frozenset(["default"])),)


class Bench:
    def __init__(self, *nodes, policy=None):
        self.policy = policy or Paper()
        self.ledger = Ledger()
        self.now = 0.0
        self.last = Plan()
        self._numbers = count()
        for each in nodes:
            self.ledger.set_node(each)

    def submit(self, name, least, most=None, worker=None, sizes=None, **demand):
        sizes = sizes or range(least, (most or least) + 1)
        workload = Workload(
            name,
            name,
            self.now + next(self._numbers) / 10**6,
            WorkloadSpec(worker or shape(), sizes, **demand),
        )
        self.ledger.submit(workload)
        return workload

    def plan(self):
        self.last = plan(self.ledger, self.now, self.policy)
        return self.last

    def run(self, *args, **more):
        """Submits a workload and plans. If it is admitted, it starts."""
        workload = self.submit(*args, **more)
        self.plan()
        if workload.target:
            self.start(workload)
        return workload

    def start(self, workload):
        for member, seat in workload.seats.items():
            if seat.pod is None:
                uid = f"pod-{next(self._numbers)}"
                key = workload.uid, member
                self.ledger.set_pod(uid, seat.footprint, seat.node, None, key, seat.device)
        self.ledger.settle(workload, self.now)

    def finish_shrink(self, workload):
        for member in [m for m in workload.seats if m >= workload.target]:
            pod = workload.seats[member].pod
            self.ledger.release(workload, member, self.now + 30)
            self.ledger.remove_pod(pod)
        self.ledger.settle(workload, self.now)

    def gang(self, name, shapes, **demand):
        return self.run(name, len(shapes), each=tuple(shapes), elastic=False, **demand)

    def come_to_rest(self, rounds=50):
        """Carries out every decision, and lets gaps pass, until a plan changes nothing."""
        for _ in range(rounds):
            changed = self.plan().changed
            for workload in changed:
                if workload.evicted_for:
                    self.remove(self.end(workload))
                    self.ledger.submit(
                        Workload(workload.uid, workload.name, workload.submitted, workload.demand)
                    )
                elif workload.seats_above(workload.target):
                    self.finish_shrink(workload)
                else:
                    self.start(workload)
            if not changed and not self.ledger.needs_plan:
                if self.last.again_at is None:
                    return
                self.now = self.last.again_at
        raise AssertionError("it never stops moving")

    def used(self, queue):
        return sum(w.target for w in self.ledger.workloads.values() if w.demand.queue == queue)

    def end(self, workload):
        """Returns its pods, which are still there."""
        pods = [seat.pod for seat in workload.seats.values()]
        self.ledger.withdraw(workload, self.now + 30)
        return pods

    def remove(self, pods):
        for pod in pods:
            self.ledger.remove_pod(pod)

    def stranger(self, node_name, **more):
        uid = f"stranger-{next(self._numbers)}"
        self.ledger.set_pod(uid, footprint(**more), node_name)
        return uid


def nodes_of(workload):
    return [workload.seats[member].node for member in sorted(workload.seats) if member >= 0]
