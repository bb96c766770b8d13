import random
from itertools import combinations

import pytest

from malleo.scheduling.model.reasons import Reason
from malleo.scheduling.state.disruption_budgets import DisruptionBudget
from tests.scheduling.builders import Bench, having, node, on, shape


def evicted(bench):
    return sorted(victim.name for victim, _ in bench.last.evictions)


def test_one_victim_is_taken_where_one_is_enough_and_it_is_of_the_lowest_priority():
    bench = Bench(node("a", 3))
    for priority in (2, 1, 3):
        bench.run(f"p{priority}", 1, priority=priority, preemptible=True)
    urgent = bench.run("urgent", 1, priority=9)
    assert evicted(bench) == ["p1"]
    assert urgent.pending.message == "room is being freed by evicting p1"


def test_one_large_victim_is_taken_before_two_small_ones():
    bench = Bench(node("a"))
    for name, size in (("large", 2), ("small", 1), ("tiny", 1)):
        bench.run(name, size, preemptible=True)
    bench.run("urgent", 2, priority=9)
    assert evicted(bench) == ["large"]


def test_among_many_victims_none_is_taken_that_could_be_spared():
    bench = Bench(node("a", 20), node("b", 20))
    for number in range(40):
        bench.run(
            f"j{number}", 1, preemptible=True, worker=shape(node_affinity=on(host="ab"[number % 2]))
        )
    bench.run("urgent", 1, worker=shape(6), priority=9)
    assert len(evicted(bench)) == 6


def test_equals_and_those_who_have_not_consented_are_not_evicted():
    bench = Bench(node("a", 2))
    bench.run("equal", 1, priority=5, preemptible=True)
    bench.run("unwilling", 1)
    assert bench.run("urgent", 1, priority=5).pending.reason is Reason.INSUFFICIENT_RESOURCES
    assert bench.run("polite", 1, priority=9, may_preempt=False).size == 0
    assert not evicted(bench)


def test_a_shrink_that_must_wait_for_its_gap_still_goes_before_an_eviction():
    bench = Bench(node("a"))
    bench.run("victim", 2, preemptible=True)
    elastic = bench.run("elastic", 1, 2, cooldown=60, priority=1)
    bench.run("urgent", 1, priority=9)
    assert not evicted(bench)
    bench.now = 60
    bench.plan()
    assert (elastic.size, evicted(bench)) == (1, [])


def test_a_job_that_ignores_a_shrink_holds_up_no_eviction():
    bench = Bench(node("a"))
    bench.run("victim", 2, preemptible=True)
    stubborn = bench.run("stubborn", 1, 2)
    bench.run("urgent", 1, priority=9)
    bench.ledger.revert(stubborn, 2)
    bench.plan()
    assert evicted(bench) == ["victim"]


def test_a_disruption_budget_protects_its_pods_until_it_allows_the_whole_gang():
    bench = Bench(node("a", 2))
    bench.run("guarded", 2, worker=shape(labels={"app": "db"}), preemptible=True)
    bench.ledger.set_budget(DisruptionBudget("default", "db", having(app="db"), allowed=1))
    urgent = bench.run("urgent", 1, priority=9)
    assert "the PodDisruptionBudget db limits evictions" in urgent.pending.message
    bench.ledger.set_budget(DisruptionBudget("default", "db", having(app="db"), allowed=2))
    bench.plan()
    assert evicted(bench) == ["guarded"]


def packs(pods, free):
    """By trying every node for every pod."""
    if not pods:
        return True
    (cpu, memory), *rest = pods
    return any(
        packs(rest, {**free, name: (left[0] - cpu, left[1] - memory)})
        for name, left in free.items()
        if left[0] >= cpu and left[1] >= memory
    )


def free_room(bench, gone):
    allocations = bench.ledger.cluster.allocations - set(gone)
    return {
        name: tuple(
            each.allocatable[resource]
            - sum(s.info.requests.get(resource, 0) for s in allocations if s.node == name)
            for resource in ("cpu", "memory")
        )
        for name, each in bench.ledger.cluster.nodes.items()
    }


def test_evictions_agree_with_brute_force():
    cases = 0
    for seed in range(1000):
        pick = random.Random(seed).randint
        bench = Bench(*(node(f"n{i}", pick(3, 6), memory=pick(4, 8)) for i in range(pick(1, 3))))
        jobs = []
        for number in range(6):
            least, worker = pick(1, 2), shape(pick(1, 2), memory=pick(0, 2))
            terms = {"priority": pick(0, 2), "preemptible": pick(0, 3) > 0, "may_preempt": False}
            job = bench.run(f"j{number}", least, least + pick(0, 1), worker=worker, **terms)
            jobs.append(job) if job.size else bench.end(job)
        pods = [(pick(1, 3), pick(1, 3))] * pick(1, 4)
        surplus = [
            allocation for job in jobs for allocation in job.allocations_above(job.spec.minimum)
        ]
        willing = [job for job in jobs if job.spec.preemptible]
        enough = [
            (max((job.spec.priority for job in victims), default=-1), len(victims))
            for count in range(len(willing) + 1)
            for victims in combinations(willing, count)
            if packs(
                pods,
                free_room(bench, surplus + [s for j in victims for s in j.allocations.values()]),
            )
        ]

        cpu, memory = pods[0]
        urgent = bench.run("urgent", len(pods), worker=shape(cpu, memory=memory), priority=9)
        victims = [victim for victim, _ in bench.last.evictions]
        taken = max((job.spec.priority for job in victims), default=-1), len(victims)
        # With (-1, 0) among them, shrinking will do.
        assert taken == min(enough, default=(-1, 0)), f"seed {seed}"
        assert bool(enough) == bool(urgent.size or urgent.nomination), f"seed {seed}"
        cases += bool(victims)
    assert cases > 200


@pytest.mark.slow
def test_a_gang_of_mixed_shapes_that_fits_is_seldom_missed():
    fitting = missed = 0
    for seed in range(2000):
        pick = random.Random(seed).randint
        bench = Bench(*(node(f"n{i}", pick(3, 8), memory=pick(3, 8)) for i in range(pick(2, 4))))
        kinds = [(pick(1, 4), pick(1, 4)) for _ in range(pick(2, 4))]
        pods = [kind for kind in kinds for _ in range(pick(1, 2))]
        fits = packs(sorted(pods, reverse=True), free_room(bench, ()))
        gang = bench.gang("gang", [shape(cpu, memory=memory) for cpu, memory in pods])
        assert fits or not gang.size, f"seed {seed}"
        fitting += fits
        missed += fits and not gang.size
    print(f"missed {missed} of {fitting} gangs that fit")
    assert fitting > 1000 and missed < fitting / 100
