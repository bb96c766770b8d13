"""Random histories, judged by a world that keeps its own account of every pod.

1. No node, quota or queue is overbooked, terminating pods included.
2. A gang starts whole or not at all.
3. A worker keeps its seat until the application has confirmed that it left.
4. A shrink is for a named equal or superior, an eviction for a superior, and either for a queue's
   guarantee. The room can be used, and no more is taken than needed.
5. Room that was freed for a workload goes to no other.
"""

import random
from collections import Counter
from dataclasses import dataclass, replace
from itertools import count

import pytest

from malleo.scheduling.fairshare.tree import Queue
from malleo.scheduling.model.selectors import CORDON
from malleo.scheduling.model.workload import Workload
from malleo.scheduling.policies.default import Default
from malleo.scheduling.policies.paper import Paper
from malleo.scheduling.state.resource_quotas import Quota
from tests.scheduling.builders import Bench, footprint, node, on, shape

SEEDS = 300
STEPS = 70
MOST_JOBS = 6
RESOURCES = ("cpu", "memory", "pods")


@dataclass
class Pod:
    node: str
    footprint: object
    job: object = None
    member: int = 0
    released: bool = False


class World(Bench):
    def __init__(self, seed):
        super().__init__(policy=Default(starvation_seconds=10) if seed % 2 else Paper())
        self.random = random.Random(seed)
        self.nodes, self.pods, self.jobs, self.quota = {}, {}, [], {}
        self.owed = {}
        """For each workload that others shrank for, the pods that were then on their way out."""
        self.seen = Counter()
        self._names = count()
        for _ in range(self.random.randint(1, 4)):
            self.add_node()
        if self.random.random() < 0.4:
            self.quota = {"team": self.random.randint(3, 10)}
            self.ledger.set_quota("team", Quota("quota", {"cpu": self.quota["team"]}))
        self.queues = {}
        if seed % 3 == 0:
            pick = self.random.randint
            self.queues = {
                "assured": Queue("assured", guarantee={"cpu": pick(2, 6)}),
                "capped": Queue("capped", weight=2, limit={"cpu": pick(3, 10)}),
            }
            for queue in self.queues.values():
                self.ledger.set_queue(queue)

    def step(self):
        events = {
            self.add_job: 6,
            self.progress: 12,
            self.reap: 12,
            self.tick: 3,
            self.end_job: 3,
            self.edit: 0.5,
            self.call_off: 0.5,
            self.lose_worker: 0.5,
            self.add_stranger: 0.5,
            self.add_node: 0.2,
            self.cordon: 0.3,
        }
        for event in self.random.choices(list(events), list(events.values()), k=2):
            event()
        for _ in range(MOST_JOBS + 2):
            self.checked_plan()
            if not self.ledger.needs_plan:
                break
        assert not self.ledger.needs_plan, "plans never come to rest"

    # Events.

    def add_node(self):
        pick = self.random.randint
        new = node(
            f"n{next(self._names)}", pick(2, 8), {"zone": "ab"[pick(0, 1)]}, memory=pick(4, 12)
        )
        self.nodes[new.name] = new
        self.ledger.set_node(new)

    def cordon(self):
        old = self.random.choice(list(self.nodes.values()))
        self.nodes[old.name] = replace(old, taints=() if old.taints else (CORDON,))
        self.ledger.set_node(self.nodes[old.name])
        self.owed.clear()

    def add_stranger(self):
        name, pod = self.random.choice(list(self.nodes)), footprint(memory=1)
        if self.room(self.pods.values(), name, pod) > 0:
            self.pods[self.stranger(name, memory=1)] = Pod(name, pod)
            self.owed.clear()  # another scheduler knows nothing of promises

    def add_job(self):
        if len(self.jobs) == MOST_JOBS:
            return
        pick, choose = self.random.randint, self.random.choice
        namespace, least = choose(["default", "team"]), pick(1, 3)
        where = choose([(), (), on(zone="a")])
        job = self.submit(
            f"j{next(self._names)}",
            least,
            sizes=choose([range(least, least + pick(1, 8)), (1, 2, 4, 8)]),
            worker=shape(pick(1, 2), memory=pick(0, 2), namespace=namespace, node_affinity=where),
            fixed=choose([(), (shape(pick(0, 1), memory=1, namespace=namespace),)]),
            priority=pick(0, 3),
            gap=choose([0, 0, 10]),
            elastic=self.random.random() < 0.9,
            may_displace=self.random.random() < 0.9,
            rescale_timeout=10**6,
            preemptible=self.random.random() < 0.3,
            queue=choose(["", *self.queues]),
            estimate=choose([None, None, 5, 500]),
        )
        if self.random.random() < 0.2:
            each = tuple(shape(pick(1, 3), memory=pick(0, 3)) for _ in range(least))
            gang = replace(job.demand, each=each, sizes=(least,), fixed=(), elastic=False)
            self.ledger.amend(job, gang)
        self.jobs.append(job)

    def progress(self):
        """An application confirms its size, or its last surplus pod has gone."""
        job = self.pick(j for j in self.jobs if j.target and j.settled_at is None)
        if job and job.evicted_for:
            self.withdraw(job)
            self.jobs.append(Workload(job.uid, job.name, job.submitted, job.demand))
            self.ledger.submit(self.jobs[-1])
        elif job:
            for member in [m for m in job.seats if m >= job.target]:
                self.release(job, member)
            if not any(p.job is job and p.member >= job.target for p in self.pods.values()):
                self.ledger.settle(job, self.now)

    def reap(self):
        for _ in range(2):
            if uid := self.pick(uid for uid, pod in self.pods.items() if pod.released):
                del self.pods[uid]
                self.ledger.remove_pod(uid)

    def tick(self):
        self.now += self.random.randint(1, 8)

    def end_job(self):
        if job := self.pick(self.jobs):
            self.withdraw(job)

    def withdraw(self, job):
        for pod in self.pods.values():
            pod.released |= pod.job is job
        self.ledger.withdraw(job, self.now + 10**6)
        self.jobs.remove(job)
        self.owed.pop(job, None)

    def edit(self):
        if job := self.pick(j for j in self.jobs if not j.demand.each and not self.queues):
            least = self.random.randint(1, 4)
            self.ledger.amend(job, replace(job.demand, sizes=range(least, least + 3)))
            self.owed.pop(job, None)

    def call_off(self):
        if job := self.pick(j for j in self.jobs if j.seats_above(j.target) and not j.evicted_for):
            self.ledger.revert(job, max(job.seats) + 1)
            self.owed.clear()

    def lose_worker(self):
        if job := self.pick(j for j in self.jobs if j.settled_at is not None and 0 in j.seats):
            self.release(job, 0)
            self.owed.pop(job, None)

    def release(self, job, member):
        self.pods[job.seats[member].pod].released = True
        self.ledger.release(job, member, self.now + 10**6)

    def pick(self, options):
        options = list(options)
        return self.random.choice(options) if options else None

    # The judge.

    def checked_plan(self):
        before = {job: (job.target, job.settled_at, dict(job.seats)) for job in self.jobs}
        self.plan()
        for job, (_, _, seats) in before.items():
            assert seats.items() <= job.seats.items(), "rule 3"
            self.create_pods(job)
            if job.seats.keys() != seats.keys():
                assert job.seats.keys() >= set(range(-len(job.demand.fixed), job.target)), "rule 2"
                self.owed.pop(job, None)
            if job.target != before[job][0]:
                assert job.target in job.demand.sizes, "rule 2"
            assert job.target or (job.wait and not job.seats), "rule 2"
        self.check_shrinks(before)
        self.check_evictions()
        for job, pods in self.owed.items():
            assert pods & self.pods.keys(), f"rule 5: {job.name} did not get its room"

    def create_pods(self, job):
        for member, seat in job.seats.items():
            if seat.pod is None:
                shape = job.demand.shape(member)
                assert self.suits(seat.node, shape), "rule 1"
                assert self.room(self.pods.values(), seat.node, shape.footprint) > 0, "rule 1"
                cost = shape.footprint.requests.get("cpu", 0)
                assert cost <= self.quota_left(self.pods.values(), shape.footprint), "rule 1"
                uid = f"p{next(self._names)}"
                self.pods[uid] = Pod(seat.node, shape.footprint, job, member)
                self.ledger.set_pod(uid, shape.footprint, seat.node, member=(job.uid, member))
                self.seen["pods"] += 1
                if cost:
                    self.check_queue(job, member)

    def check_queue(self, job, member):
        def is_firm(job, member):
            demand = job.demand
            return not demand.preemptible and (member < demand.minimum or not demand.elastic)

        def cpu(pods):
            return sum(pod.footprint.requests.get("cpu", 0) for pod in pods)

        name = job.demand.queue
        ours = [pod for pod in self.pods.values() if pod.job and pod.job.demand.queue == name]
        if name == "capped":
            assert cpu(ours) <= self.queues[name].limit["cpu"], "rule 1"
        if name == "assured" and is_firm(job, member):
            firm = cpu(pod for pod in ours if is_firm(pod.job, pod.member))
            assert firm <= self.queues[name].guarantee["cpu"], "rule 1"

    def is_reclaim(self, victim, newcomer):
        return newcomer.demand.queue == "assured" != victim.demand.queue

    def check_evictions(self):
        for victim, newcomer in self.last.evictions:
            assert victim.demand.preemptible and newcomer.demand.may_displace, "rule 4"
            outranked = newcomer.demand.priority > victim.demand.priority
            assert outranked or self.is_reclaim(victim, newcomer), "rule 4"
            self.owed[newcomer] = {uid for uid, pod in self.pods.items() if self.leaving(pod)}
            self.seen["evictions"] += 1
        for victim, _ in self.last.evictions:
            self.owed.pop(victim, None)

    def check_shrinks(self, before):
        victims = [job for job in self.jobs if job.target < before[job][0]]
        for victim in victims:
            size, settled_at, _ = before[victim]
            assert victim.demand.elastic and settled_at is not None, "rule 4"
            if victim.shrunk_for is None:
                assert size not in victim.demand.sizes, "rule 4"
                continue
            (newcomer,) = (job for job in self.jobs if job.name == victim.shrunk_for)
            outranked = newcomer.demand.priority >= victim.demand.priority
            assert outranked or self.is_reclaim(victim, newcomer), "rule 4"
            assert newcomer.demand.may_displace, "rule 4"
            assert self.now >= settled_at + victim.demand.gap, "rule 4"
            staying = {uid: pod for uid, pod in self.pods.items() if not self.leaving(pod)}
            self.owed[newcomer] = self.pods.keys() - staying.keys()
            self.seen["shrinks"] += 1
            if newcomer.target or newcomer.demand.each:
                continue
            assert self.could_start(newcomer, staying.values()), "rule 4: useless"
            at_minimum = newcomer.promise.size == newcomer.demand.minimum
            alone = self.ledger.agenda.expectant == {newcomer} and not self.ledger.agenda.guarded
            if alone and at_minimum and not self.queues:
                larger = min([s for s in victim.demand.sizes if s > victim.target] + [size])
                spared = [
                    pod
                    for pod in self.pods.values()
                    if pod.job is victim and victim.target <= pod.member < larger
                ]
                assert not self.could_start(newcomer, [*staying.values(), *spared]), (
                    "rule 4: excess"
                )
                self.seen["minimal"] += 1

    def could_start(self, job, pods):
        """By trying the launcher on every node."""
        worker, options = job.demand.worker, [list(pods)]
        for launcher in job.demand.fixed:
            options = [
                [*pods, Pod(name, launcher.footprint)]
                for name in self.nodes
                if self.suits(name, launcher) and self.room(pods, name, launcher.footprint) > 0
            ]
        names = [name for name in self.nodes if self.suits(name, worker)]
        least = job.demand.minimum
        return any(
            sum(self.room(option, name, worker.footprint) for name in names) >= least
            and self.quota_left(option, worker.footprint)
            >= least * worker.footprint.requests["cpu"]
            for option in options
        )

    def leaving(self, pod):
        job = pod.job
        return pod.released or (job is not None and (pod.member >= job.target or job.evicted_for))

    def suits(self, name, shape):
        chosen = self.nodes[name]
        return not chosen.taints and (not shape.node_affinity or chosen.labels["zone"] == "a")

    def room(self, pods, name, new):
        here = [pod.footprint.requests for pod in pods if pod.node == name]
        return min(
            (self.nodes[name].allocatable[r] - sum(p.get(r, 0) for p in here)) // new.requests[r]
            for r in RESOURCES
            if r in new.requests
        )

    def quota_left(self, pods, new):
        ours = (pod.footprint for pod in pods if pod.footprint.namespace == new.namespace)
        return self.quota.get(new.namespace, 10**6) - sum(p.requests.get("cpu", 0) for p in ours)


@pytest.mark.parametrize("first", range(0, SEEDS, 100))
def test_the_rules_hold_in_random_histories(first):
    seen = Counter()
    for seed in range(first, first + 100):
        world = World(seed)
        try:
            for _ in range(STEPS):
                world.step()
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
        seen += world.seen
    assert (
        seen["pods"] > 1000 and min(seen[key] for key in ("shrinks", "minimal", "evictions")) > 20
    ), seen


def test_looking_at_every_workload_finds_nothing_that_the_agenda_missed():
    for seed in range(0, 120, 2):  # the default policy's answers also drift with time
        world = World(seed)
        for _ in range(STEPS):
            world.step()
            world.ledger.changed.update(world.jobs)
            assert not world.plan().changed, f"seed {seed}"


def test_the_account_returns_to_zero():
    for seed in range(20):
        world = World(seed)
        for _ in range(STEPS):
            world.step()
        for job in world.jobs:
            world.ledger.withdraw(job, 0)
        world.remove(world.pods)
        cluster = world.ledger.cluster
        assert (
            not cluster.seats and not world.ledger.leaving and not world.ledger.empty_cluster.seats
        )
        assert not any(any(account.used.values()) for account in cluster.accounts.values())


def test_the_rules_hold_with_the_short_cuts_of_a_large_cluster(monkeypatch):
    for name in (
        "cycle.backfill.FEW",
        "cycle.forecast.FEW",
        "preemption.search.INNER_CIRCLE",
        "cycle.plan.MOST_RIVALS",
    ):
        monkeypatch.setattr(f"malleo.scheduling.{name}", 1)
    for seed in range(1, 100, 2):
        world = World(seed)
        for _ in range(STEPS):
            world.step()
