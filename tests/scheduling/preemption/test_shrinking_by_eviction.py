"""Workloads whose shrinks evict pods, and preemptors that another scheduler places."""

import random

from malleo.scheduling.policies.default import Default
from malleo.scheduling.state.disruption_budgets import DisruptionBudget
from tests.scheduling.builders import Bench, having, node, shape

BY_EVICTION = {"shrinks_by_eviction": True, "shrinks_in_order": False}


def test_one_budget_limits_the_shrinks_of_all_the_groups_that_it_covers():
    bench = Bench(node("a", 8))
    groups = [bench.run(n, 1, 4, shape(labels={"app": "x"}), **BY_EVICTION) for n in "ab"]
    bench.ledger.set_budget(DisruptionBudget("default", "keep", having(app="x"), 4))
    five = bench.run("five", 5, priority=1)
    assert "PodDisruptionBudget keep" in five.pending.message
    assert [group.size for group in groups] == [4, 4]
    bench.run("four", 4, priority=1)
    assert sum(group.size for group in groups) == 4


def test_every_pod_that_a_shrink_evicts_is_needed():
    shrinks = 0
    for seed in range(200):
        pick = random.Random(seed).randint
        nodes = [node(f"n{number}", pick(1, 5)) for number in range(pick(2, 5))]
        bench = Bench(*nodes)
        group = bench.run("group", 1, 99, **BY_EVICTION)
        shuffled = random.Random(seed).sample([*group.allocations.values()], group.size)
        bench.ledger.amend(group, group.spec, dict(zip(group.allocations, shuffled, strict=True)))
        cpu, count, before = pick(1, 4), pick(1, 2), group.size
        urgent = bench.run("urgent", count, worker=shape(cpu), priority=1)
        if urgent.nomination:
            leaving = group.allocations_above(group.size)
            assert set(leaving) == bench.ledger.leaving and shuffled[0] not in leaving, seed
            assert before - group.size == cpu * count, seed
            bench.finish_shrink(group)
            bench.plan()
            assert urgent.size == count, seed
            shrinks += 1
    assert shrinks > 100


def test_for_another_schedulers_pod_nothing_is_evicted_or_reserved():
    bench = Bench(node("a", 4), policy=Default(starvation_seconds=1))
    victim = bench.run("victim", 3, preemptible=True)
    pod = bench.run("pod", 1, worker=shape(2), priority=5, external=True, elastic=False)
    bench.now += 100
    bench.plan()
    assert not victim.evicted_for and not pod.pending.reserved
    assert bench.run("small", 1).size == 1
