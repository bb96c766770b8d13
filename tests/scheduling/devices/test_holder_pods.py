"""Shares beside a device plugin, which chooses the GPU."""

import random

from malleo.scheduling.model.devices import HOLDER, WHOLE_GPU, is_unnamed
from malleo.scheduling.model.pods import PodInfo
from malleo.scheduling.model.reasons import Reason
from malleo.scheduling.state import holder_pods
from tests.scheduling.builders import WORKER, Bench, gpus, node, shape, share

WHOLE = shape(**{WHOLE_GPU: 1})


def plugin_node(*names, advertised=None, pods=110):
    room = {WHOLE_GPU: advertised or len(names), "memory": 2**30, "pods": pods}
    bench = Bench(node("a", cpu=64, **room))
    bench.ledger.set_gpus("a", gpus(*names))
    return bench


def start_holder(bench, slot, device):
    uid = f"holder-{device}"
    bench.ledger.set_pod(uid, PodInfo("malleo-system", HOLDER), "a")
    for holds in (slot, device):
        holder_pods.hold(bench.ledger, bench.ledger.allocation_of(uid), holds)
    return uid


def shared(bench, name, time, device, **demand):
    workload = bench.submit(name, 1, worker=share(time), **demand)
    bench.plan()
    if workload.awaits_holder:
        start_holder(bench, workload.allocations[WORKER, 0].device, device)
    bench.start(workload)
    return workload


def test_shares_wait_for_one_holder_and_take_the_gpu_that_it_gets():
    bench = plugin_node("g", "h")
    both = [bench.submit(name, 1, worker=share(400)) for name in "xy"]
    bench.plan()
    ((_, slot),) = holder_pods.unheld(bench.ledger)
    assert all(workload.awaits_holder for workload in both)
    start_holder(bench, slot, "h")
    assert [workload.allocations[WORKER, 0].device for workload in both] == ["h", "h"]


def test_a_shared_gpu_is_not_given_whole_until_its_holder_has_gone():
    bench = plugin_node("g")
    small = shared(bench, "small", 100, "g")
    whole = bench.run("whole", 1, worker=WHOLE)
    bench.remove(bench.end(small))
    bench.plan()
    assert whole.pending.reason is Reason.WAITING_FOR_ROOM
    bench.remove(["holder-g"])
    bench.plan()
    assert whole.size == 1


def test_a_gpu_that_is_given_whole_is_not_shared():
    bench = plugin_node("g")
    bench.stranger("a", **{WHOLE_GPU: 1})
    assert f"lacks {WHOLE_GPU}" in bench.run("small", 1, worker=share(100)).pending.message


def test_the_holder_needs_room_too():
    wait = plugin_node("g", pods=1).run("small", 1, worker=share(100)).pending
    assert "lacks pods for a GPU's holder pod" in wait.message


def test_evicting_the_last_share_frees_the_whole_gpu():
    bench = plugin_node("g")
    small = shared(bench, "small", 100, "g", preemptible=True)
    whole = bench.run("whole", 1, worker=WHOLE, priority=1)
    assert small.evicted_for == "whole"
    assert not bench.run("latecomer", 1, worker=share(100)).size
    bench.remove(bench.end(small))
    bench.plan()
    assert not whole.size
    bench.remove(["holder-g"])
    bench.plan()
    assert whole.size == 1


def test_a_named_gpu_can_be_joined_but_not_chosen():
    bench = plugin_node("g", "h")
    named = bench.run("named", 1, worker=share(100, device="h"))
    assert "a device plugin, which chooses" in named.pending.message
    shared(bench, "first", 100, "h")
    bench.plan()
    assert named.allocations[WORKER, 0].device == "h"


def test_gpus_that_the_plugin_slices_are_left_alone():
    wait = plugin_node("g", advertised=4).run("small", 1, worker=share(100)).pending
    assert "shares them already" in wait.message


def test_shared_and_whole_gpus_never_exceed_the_node_in_random_histories():
    most = 0
    for seed in range(100):
        chance, bench = random.Random(seed), plugin_node("g", "h", "i")
        ledger, given, leaving = bench.ledger, {}, []
        for step in range(30):
            if len(jobs := list(ledger.workloads.values())) > 4:
                leaving += bench.end(chance.choice(jobs))
            worker = chance.choice([WHOLE, share(300), share(600)])
            bench.submit(f"j{step}", 1, 2, worker, priority=chance.randint(0, 2))
            bench.plan()
            for _, slot in holder_pods.unheld(ledger):
                assert is_unnamed(slot)
                free = sorted({"g", "h", "i"} - given.keys())
                given[device] = start_holder(bench, slot, device := chance.choice(free))
            for job in ledger.workloads.values():
                if job.allocations_above(job.size):
                    bench.finish_shrink(job)
                elif job.size:
                    bench.start(job)
            pods = [allocation for allocation in ledger.cluster.allocations if allocation.pod_uid]
            assert sum(allocation.info.requests.get(WHOLE_GPU, 0) for allocation in pods) <= 3
            assert {allocation.device for allocation in pods if allocation.device} <= given.keys()
            most = max(most, len(given))
            if chance.random() < 0.6:
                spent = [d for d, uid in given.items() if ledger.allocation_of(uid).holds is None]
                bench.remove([*leaving, *map(given.pop, spent)])
    assert most == 3
