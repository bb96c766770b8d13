"""A cycle is one transaction, and says why it decided as it did."""

import pytest

from malleo.scheduling.policies.paper import Paper
from tests.scheduling.builders import Bench, node


class FailsOnBad(Paper):
    def least_growth(self, workload, now, patient):
        if workload.name == "bad":
            raise ArithmeticError
        return super().least_growth(workload, now, patient)

    def rank(self, workload):
        return super().rank(workload) if workload.name != "unrankable" else 1 / 0


@pytest.mark.parametrize("name", ["bad", "unrankable"])
def test_an_error_undoes_the_whole_cycle_and_names_one_workload(name):
    bench = Bench(node("a", 8), policy=FailsOnBad())
    urgent, bad = bench.submit("urgent", 4, priority=9), bench.submit(name, 1, priority=1)
    if name == "bad":  # it fails only once it runs and could grow, after the urgent job's turn
        bench.end(urgent)
        bench.come_to_rest()
        bench.ledger.amend(bad, bad.spec.with_sizes(range(1, 3)))
        urgent = bench.submit("urgent", 4, priority=9)
    before = set(bench.ledger.cluster.allocations)

    plan = bench.planner.plan(0)
    assert list(plan.faults) == [bad] and isinstance(plan.faults[bad], ArithmeticError)
    assert (urgent.size, plan.decisions, bench.ledger.cluster.allocations) == (0, [], before)
    assert bench.planner.needs_plan and bench.plan().changed == {urgent: 0}


def test_each_decision_has_its_reason():
    bench = Bench(node("a"))
    low = bench.run("low", 1, 4)
    decisions = list(bench.last.decisions)
    bench.submit("urgent", 2, priority=9)
    decisions += bench.plan().decisions
    bench.finish_shrink(low)
    assert [str(each) for each in decisions + bench.plan().decisions] == [
        "admit low (size 1): it fits on free capacity",
        "grow low (size 4): there is free capacity",
        "shrink low (size 2): for urgent, with priority 9 against 0",
        "nominate urgent (size 2): room is being freed by shrinking low",
        "admit urgent (size 2): the capacity that was freed for it has come",
    ]


def test_a_forecast_can_end_a_job_and_see_who_starts():
    bench = Bench(node("a"))
    running = bench.submit("running", 4)
    bench.plan()
    waiting = bench.run("waiting", 4)
    with bench.ledger.transaction():
        bench.ledger.withdraw(running, None)
        assert bench.planner.plan(100).changed == {waiting: 0}
    assert (len(running.allocations), waiting.size, bench.plan().changed) == (4, 0, {})
