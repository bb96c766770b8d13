from collections import Counter

import pytest

from malleo.scheduling.model.pods import HostPort, PodTerm, Spread
from malleo.scheduling.model.reasons import Reason
from malleo.scheduling.model.selectors import CORDON, Requirement, Taint, Toleration
from tests.scheduling.builders import LAUNCHER, Bench, having, node, nodes_of, on, shape, term

APP = {"app": "x"}
GPU = Taint("gpu", "true")


def zoned():
    return Bench(
        node("a1", labels={"zone": "a"}),
        node("a2", labels={"zone": "a"}),
        node("b1", labels={"zone": "b"}),
    )


@pytest.mark.parametrize(
    ("bad", "worker", "words"),
    [
        (node("a", ready=False), shape(), "is not ready"),
        (node("a", taints=[CORDON]), shape(), "is cordoned"),
        (node("a", taints=[GPU]), shape(tolerations=(Toleration("gpu", "no"),)), "taint gpu=true"),
        (node("a", pods=0), shape(), "lacks pods"),
        (node("a", memory=1), shape(memory=2), "lacks memory"),
        (node("a"), shape(fpga=1), "lacks fpga"),
        (node("a"), shape(node_affinity=on(host="b")), "node selector or affinity"),
        (node("a"), shape(volume_affinity=on(host="b")), "a volume's node affinity"),
    ],
)
def test_an_unsuitable_node_is_named_and_passed_over(bad, worker, words):
    bench = Bench(bad)
    job = bench.run("job", 1, worker=worker)
    assert words in job.pending.message
    bench.ledger.set_node(node("b", 64, memory=2, fpga=1))
    bench.plan()
    assert nodes_of(job) == ["b"]


@pytest.mark.parametrize("toleration", [Toleration(), Toleration("gpu"), Toleration("gpu", "true")])
def test_a_tolerated_taint_is_no_obstacle(toleration):
    job = Bench(node("a", taints=[GPU])).run("job", 1, worker=shape(tolerations=(toleration,)))
    assert job.size == 1


@pytest.mark.parametrize(
    ("operator", "value", "matches"),
    [("Gt", "8", True), ("Gt", "4", False), ("Lt", "3", True), ("Lt", "many", False)],
)
def test_numbers_in_labels_are_compared_as_numbers(operator, value, matches):
    assert Requirement("cores", operator, frozenset(["4"])).matches({"cores": value}) is matches


def test_a_host_port_allows_one_pod_per_node_and_address():
    bench = Bench(node("a"), node("b"), node("c"))
    bench.stranger("a", ports=(HostPort(80, address="10.0.0.1"),))
    bench.stranger("b", ports=(HostPort(80, "UDP"),))
    job = bench.run("job", 1, 8, worker=shape(ports=(HostPort(80),)))
    assert sorted(nodes_of(job)) == ["b", "c"]
    other = bench.run("other", 1, worker=shape(ports=(HostPort(80, address="10.0.0.2"),)))
    assert nodes_of(other) == ["a"]


def test_a_gang_that_repels_itself_takes_one_domain_each():
    worker = shape(labels=APP, anti_affinity=term("zone", **APP))
    bench = zoned()
    assert sorted(nodes_of(bench.run("job", 1, 8, worker=worker))) == ["a1", "b1"]
    assert bench.run("three", 3, worker=worker).pending.reason is Reason.NEVER_FITS


def test_another_pods_anti_affinity_is_honoured_within_its_namespaces():
    bench = zoned()
    bench.stranger("a1", anti_affinity=term("zone", **APP))
    assert set(nodes_of(bench.run("job", 1, 12, worker=shape(labels=APP)))) == {"b1"}
    assert bench.run("far", 1, worker=shape(labels=APP, namespace="other")).size == 1


def test_a_refusal_is_not_passed_on_to_a_job_with_other_labels():
    bench = Bench(node("a"))
    bench.stranger("a", anti_affinity=term("host", **APP))
    shunned, welcome = bench.submit("x", 1, worker=shape(labels=APP)), bench.submit("y", 1)
    bench.plan()
    assert (shunned.size, welcome.size) == (0, 1)


def test_a_namespace_selector_reaches_other_namespaces():
    bench = zoned()
    bench.ledger.set_namespace("db", {"tier": "data"})
    bench.stranger("b1", namespace="db", labels=APP)
    near = PodTerm("zone", having(**APP), frozenset(), having(tier="data"))
    assert nodes_of(bench.run("job", 1, 8, worker=shape(affinity=(near,)))) == ["b1"] * 3


def test_a_job_waits_for_the_pod_that_it_must_be_near():
    bench = zoned()
    job = bench.run("job", 1, worker=shape(affinity=term("host", **APP)))
    assert job.pending.reason is Reason.INSUFFICIENT_RESOURCES
    bench.stranger("a2", labels=APP)
    bench.plan()
    assert nodes_of(job) == ["a2"]


def test_a_gang_that_attracts_itself_finds_the_domain_that_holds_it():
    bench = zoned()
    bench.stranger("b1", cpu=2)  # the fullest node, and so the first choice
    job = bench.run("job", 6, worker=shape(labels=APP, affinity=term("zone", **APP)))
    assert set(nodes_of(job)) == {"a1", "a2"}


def test_spread_keeps_the_skew_and_stops_when_a_domain_is_full():
    job = zoned().run(
        "job", 1, 12, worker=shape(labels=APP, spread=(Spread("zone", having(**APP)),))
    )
    assert Counter(name[0] for name in nodes_of(job)) == {"a": 5, "b": 4}


def test_spread_over_too_few_domains_allows_only_the_skew():
    rule = Spread("zone", having(**APP), min_domains=3)
    assert zoned().run("job", 1, 12, worker=shape(labels=APP, spread=(rule,))).size == 2


def test_a_launcher_goes_where_it_costs_no_worker():
    bench = Bench(node("a", 4), node("b", 5))
    job = bench.run("job", 4, worker=shape(2), launcher=shape(1))
    assert (job.size, job.allocations[LAUNCHER, 0].node) == (4, "b")


def test_a_launcher_can_ask_to_be_with_worker_0():
    worker = shape(index_label="index", node_affinity=on(zone="b"))
    job = zoned().run("job", 2, worker=worker, launcher=shape(affinity=term("host", index="0")))
    assert job.allocations[LAUNCHER, 0].node == "b1"


def test_pods_are_packed_unless_they_request_nothing():
    bench = Bench(node("a"), node("b"))
    bench.stranger("b")
    assert nodes_of(bench.run("packed", 3)) == ["b"] * 3
    assert Counter(nodes_of(bench.run("light", 6, worker=shape(0)))) == {"a": 5, "b": 1}
