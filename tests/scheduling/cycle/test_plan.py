from malleo.scheduling.cycle.growth import GROWTH_PATIENCE
from malleo.scheduling.model.reasons import PendingReason, Reason
from malleo.scheduling.model.selectors import CORDON, Taint
from malleo.scheduling.state.resource_quotas import Quota
from tests.scheduling.builders import WORKER, Bench, node, on, shape


def test_a_job_starts_with_all_that_is_free_up_to_its_maximum():
    bench = Bench(node("a"), node("b"))
    assert bench.run("first", 2, 5).size == 5
    assert bench.run("second", 2, 8).size == 3


def test_a_job_takes_only_allowed_sizes():
    assert Bench(node("a", 7)).run("job", 1, sizes=(1, 2, 4, 8)).size == 4


def test_a_gang_that_does_not_fit_takes_nothing_and_gives_the_numbers():
    tainted = node("c", 8, taints=[Taint("gpu", "true")])
    bench = Bench(node("a"), node("b"), tainted)
    bench.stranger("a", cpu=3)
    bench.stranger("b", cpu=3)
    job = bench.run("job", 4)
    assert not job.allocations
    assert job.pending == PendingReason(
        Reason.INSUFFICIENT_RESOURCES,
        "needs 4 workers, 2 fit: 2 nodes lack cpu, 1 has the taint gpu=true",
        fitting=2,
    )


def test_a_job_that_can_never_fit_blocks_and_shrinks_nobody():
    bench = Bench(node("a"))
    low = bench.run("low", 1, 3)
    huge = bench.run("huge", 5, priority=9)
    assert huge.pending.reason is Reason.NEVER_FITS
    assert (low.size, bench.run("small", 1).size) == (3, 1)


def test_a_cordon_is_not_taken_for_good():
    bench = Bench(node("a", taints=[CORDON]))
    job = bench.run("job", 1)
    assert job.pending.reason is Reason.INSUFFICIENT_RESOURCES
    bench.ledger.set_node(node("a"))
    bench.plan()
    assert job.size == 1


def test_victims_go_lowest_first_and_give_only_what_is_needed():
    bench = Bench(node("a", 12))
    low, middle, high = (bench.run(f"p{p}", 1, 4, priority=p) for p in (1, 2, 3))
    urgent = bench.run("urgent", 4, 8, priority=3)
    assert (low.size, middle.size, high.size) == (1, 3, 4)
    assert low.shrunk_for == middle.shrunk_for == "urgent"
    assert urgent.pending == PendingReason(
        Reason.WAITING_FOR_ROOM, "room is being freed by shrinking p1, p2"
    )

    bench.finish_shrink(low)
    bench.plan()
    assert urgent.size == 0
    bench.finish_shrink(middle)
    bench.plan()
    assert urgent.size == 4


def test_an_equal_priority_is_shrunk_and_a_higher_one_is_not():
    bench = Bench(node("a"))
    running = bench.run("running", 1, 4, priority=5)
    bench.run("lower", 1, priority=4)
    assert running.size == 4
    bench.run("equal", 1, priority=5)
    assert running.size == 3


def test_a_job_that_may_not_displace_waits():
    bench = Bench(node("a"))
    low = bench.run("low", 1, 4)
    polite = bench.run("polite", 1, priority=9, may_preempt=False)
    assert (low.size, polite.pending.reason) == (4, Reason.INSUFFICIENT_RESOURCES)


def test_nobody_shrinks_if_the_room_would_be_on_the_wrong_nodes():
    bench = Bench(node("a", 2), node("b", 2))
    bench.stranger("a")
    bench.stranger("b")
    low = bench.run("low", 1, 2)
    wide = bench.run("wide", 1, worker=shape(2), priority=9)
    assert (low.size, wide.pending.reason) == (2, Reason.INSUFFICIENT_RESOURCES)


def test_a_victim_on_the_wrong_node_is_spared():
    bench = Bench(node("a"), node("b"))
    lowest = bench.run("lowest", 1, 4, worker=shape(node_affinity=on(host="a")))
    low = bench.run("low", 1, 4, worker=shape(node_affinity=on(host="b")), priority=1)
    bench.run("urgent", 2, worker=shape(node_affinity=on(host="b")), priority=9)
    assert (lowest.size, low.size) == (4, 2)


def test_a_shrink_waits_for_the_gap_and_the_plan_says_when():
    bench = Bench(node("a"))
    low = bench.run("low", 1, 4, cooldown=60)
    urgent = bench.run("urgent", 2, priority=9)
    assert low.size == 4
    assert urgent.pending.message.endswith("room can be made after the rescale gap of low")
    assert bench.last.again_at == 60
    bench.now = 60
    bench.plan()
    assert low.size == 2


def test_growth_waits_for_the_gap_and_goes_by_priority():
    bench = Bench(node("a", 6))
    rigid = bench.run("rigid", 4)
    low = bench.run("low", 1, 1, cooldown=60)
    high = bench.run("high", 1, 4, cooldown=60, priority=5)
    bench.ledger.amend(low, low.spec.with_sizes(range(1, 5)))
    bench.remove(bench.end(rigid))
    bench.plan()
    assert (low.size, high.size) == (1, 1)
    bench.now = 60
    bench.plan()
    assert (low.size, high.size) == (2, 4)


def test_growth_waits_briefly_for_pods_that_leave_one_by_one():
    bench = Bench(node("a"))
    rigid, elastic = bench.run("rigid", 3), bench.run("elastic", 1, 4)
    first, second, _third = bench.end(rigid)
    bench.remove([first])
    assert bench.plan().again_at == GROWTH_PATIENCE
    assert elastic.size == 1
    bench.remove([second])
    bench.now = GROWTH_PATIENCE
    bench.plan()
    assert elastic.size == 3


def test_freed_room_goes_to_no_other_even_of_a_higher_priority():
    bench = Bench(node("a"))
    low = bench.run("low", 1, 4, cooldown=60)
    bench.now = 60
    urgent = bench.run("urgent", 3, priority=5)
    bench.finish_shrink(low)
    assert bench.ledger.cluster.free(bench.ledger.cluster.nodes["a"], "cpu") == 0
    later = bench.submit("later", 1, priority=9)
    bench.plan()
    assert (urgent.size, later.size) == (3, 0)


def test_a_job_kept_out_by_a_promise_is_told_whose():
    bench = Bench(node("a"))
    bench.run("low", 1, 3)
    bench.run("urgent", 3, priority=5)
    small = bench.run("small", 1)
    assert small.pending == PendingReason(
        Reason.RESERVED_FOR_OTHER, "the room that it needs is held for urgent"
    )


def test_nobody_shrinks_for_room_that_is_coming_anyway():
    bench = Bench(node("a"))
    ending, low = bench.run("ending", 2), bench.run("low", 1, 2)
    pods = bench.end(ending)
    urgent = bench.run("urgent", 1, priority=9)
    assert (low.size, urgent.pending.reason) == (2, Reason.WAITING_FOR_ROOM)
    bench.remove(pods)
    bench.plan()
    assert (low.size, urgent.size) == (2, 1)


def test_a_pod_that_does_not_go_is_written_off():
    bench = Bench(node("a"))
    ending, low = bench.run("ending", 2), bench.run("low", 1, 2)
    bench.end(ending)
    bench.run("urgent", 1, priority=9)
    bench.now = bench.last.again_at
    bench.plan()
    assert low.size == 1


def test_when_a_shrink_is_called_off_another_victim_is_found():
    bench = Bench(node("a"))
    stubborn, other = bench.run("stubborn", 1, 2), bench.run("other", 1, 2, priority=1)
    bench.run("urgent", 1, priority=9)
    assert (stubborn.size, other.size) == (1, 2)
    bench.ledger.revert(stubborn, 2)
    bench.plan()
    assert (stubborn.size, other.size) == (2, 1)


def test_a_victim_may_have_a_pod_that_is_terminating_already():
    bench = Bench(node("a"))
    low = bench.run("low", 1, 4)
    allocation = low.allocations[WORKER, 3]
    bench.ledger.set_pod(allocation.pod_uid, allocation.info, allocation.node, leaves_by=30)
    bench.run("urgent", 2, priority=9)
    assert low.size == 2


def test_a_quota_caps_the_size_and_can_be_freed_by_shrinking():
    bench = Bench(node("a", 16))
    bench.ledger.set_quota("default", Quota("team", {"cpu": 5}))
    low = bench.run("low", 3, 8)
    assert low.size == 5
    assert bench.run("too-many", 3, priority=9).pending == PendingReason(
        Reason.QUOTA_EXCEEDED, "needs 3 workers, 0 fit: the ResourceQuota team has no more cpu"
    )
    urgent = bench.run("urgent", 2, priority=9)
    bench.finish_shrink(low)
    bench.plan()
    assert (low.size, urgent.size) == (3, 2)


def test_edited_bounds_are_followed_whatever_the_gap():
    bench = Bench(node("a"))
    job = bench.run("job", 1, 4, cooldown=600)
    bench.ledger.amend(job, job.spec.with_sizes(range(1, 3)))
    bench.plan()
    assert (job.size, job.shrunk_for) == (2, None)
    bench.finish_shrink(job)
    bench.ledger.amend(job, job.spec.with_sizes(range(3, 4)))
    bench.plan()
    assert job.size == 3


def test_a_lost_worker_is_replaced_before_new_work_starts():
    bench = Bench(node("a", 2))
    job = bench.run("job", 2)
    waiting = bench.run("waiting", 1, priority=9)
    bench.remove([job.allocations[WORKER, 0].pod_uid])
    bench.ledger.release(job, [(WORKER, 0)], 30)
    bench.plan()
    assert (len(job.allocations), waiting.size) == (2, 0)


def test_an_idle_ledger_needs_no_plan():
    bench = Bench(node("a"))
    bench.run("job", 2)
    assert bench.plan().again_at is None
    bench.remove([bench.stranger("a")])
    assert not bench.planner.needs_plan
