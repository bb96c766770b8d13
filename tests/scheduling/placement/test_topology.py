import random
from itertools import accumulate

import pytest

from malleo.scheduling.model.podsets import Topology
from malleo.scheduling.model.reasons import Reason
from tests.scheduling.builders import WORKER, Bench, node, nodes_of, on, shape

REQUIRED, PREFERRED = Topology("rack", required=True), Topology("rack", required=False)


def racks(**cpus):
    """Two nodes in each."""
    return Bench(*(node(f"{r}{i}", n, {"rack": r}) for r, n in cpus.items() for i in (1, 2)))


def racks_of(job):
    return "".join(sorted({allocation.node[0] for allocation in job.allocations.values()}))


@pytest.mark.parametrize("topology", [REQUIRED, PREFERRED])
def test_a_gang_takes_the_smallest_rack_that_holds_it_with_its_launcher(topology):
    job = racks(a=2, b=3, c=8).run("job", 4, launcher=shape(), topology=topology)
    assert racks_of(job) == "b"


def test_an_elastic_job_takes_a_rack_that_it_can_grow_in():
    job = racks(a=1, b=3).run("job", 2, 20, topology=REQUIRED)
    assert (racks_of(job), job.size) == ("b", 6)


def test_required_waits_though_the_room_is_there_across_racks():
    bench = racks(a=2, b=2)
    bench.stranger("a1"), bench.stranger("b1")
    wait = bench.run("job", 4, topology=REQUIRED).pending
    assert wait.reason is Reason.INSUFFICIENT_RESOURCES
    assert "needs 4 workers, 3 fit" in wait.message and "its topology, one rack" in wait.message
    assert bench.run("wider", 5, topology=REQUIRED).pending.reason is Reason.NEVER_FITS


def test_growth_and_replacements_stay_in_the_rack():
    bench = racks(a=2, b=1)
    blocker = bench.run("blocker", 2, worker=shape(node_affinity=on(rack="b")))
    job = bench.run("job", 2, 8, topology=REQUIRED)
    bench.remove(bench.end(blocker))
    bench.come_to_rest()
    assert (racks_of(job), job.size) == ("a", 4)
    pod, where = job.allocations[WORKER, 3].pod_uid, job.allocations[WORKER, 3].node
    bench.ledger.release(job, [(WORKER, 3)], None)
    bench.remove([pod])
    bench.stranger(where)
    bench.plan()
    assert (WORKER, 3) not in job.allocations


def test_preferred_growth_fills_its_own_rack_before_another():
    bench = racks(a=4, b=1)
    job = bench.run("job", 2, topology=PREFERRED)
    bench.ledger.set_node(node("b3", 1, {"rack": "b"}))
    bench.ledger.amend(job, job.spec.with_sizes(range(2, 5)))
    bench.plan()
    assert [name[0] for name in nodes_of(job)] == ["b", "b", "b", "a"]


@pytest.mark.parametrize("topology", [REQUIRED, PREFERRED])
def test_victims_are_chosen_so_that_the_room_is_in_one_place(topology):
    bench = racks(a=2, b=3)
    lowest = bench.run("lowest", 1, 4, worker=shape(node_affinity=on(rack="a")))
    low = bench.run("low", 1, 6, priority=1)
    urgent = bench.submit("urgent", 4, priority=2, topology=topology)
    bench.plan()
    assert (lowest.size, low.size) == (4, 2)
    bench.finish_shrink(low)
    bench.plan()
    assert racks_of(urgent) == "b"


def test_an_unknown_label_is_named_if_required_and_harmless_if_preferred():
    bench = Bench(node("a"))
    assert "no node has the label rack" in bench.run("x", 1, topology=REQUIRED).pending.message
    assert bench.run("y", 2, 4, topology=PREFERRED).size == 4


def test_preferred_spans_no_more_racks_than_the_free_room_forces():
    for seed in range(200):
        rng = random.Random(seed)
        cpus = {name: rng.randint(1, 6) for name in "abcde"}
        size = rng.randint(1, 2 * sum(cpus.values()))
        totals = accumulate(sorted((2 * n for n in cpus.values()), reverse=True))
        job = racks(**cpus).run("job", size, topology=PREFERRED)
        assert len(racks_of(job)) == 1 + sum(total < size for total in totals), seed
