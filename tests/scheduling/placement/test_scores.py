"""Each score changes a choice, and none overrides a constraint. test_default has fragmentation."""

from dataclasses import replace

import pytest

from malleo.scheduling.model.devices import WHOLE_GPU
from malleo.scheduling.model.pods import Contention, PodTemplateInfo, Preferences
from malleo.scheduling.model.selectors import CORDON, Taint
from malleo.scheduling.placement.scores.weighted import weighted
from malleo.scheduling.policies.default import Default
from tests.scheduling.builders import Bench, footprint, node, nodes_of, on, shape, term


def contending(workload):
    return replace(footprint(), contention=Contention(frozenset(["bandwidth"]), workload))


def change_a(bench, **fields):
    bench.ledger.set_node(replace(bench.ledger.cluster.nodes["a"], **fields))


def fuller(bench):
    bench.stranger("b")


def gpu_node(bench):
    bench.ledger.set_node(node("a", **{WHOLE_GPU: 1}))
    bench.stranger("a")


def busy(bench):
    bench.ledger.set_load({"a": {"cpu": 3}})


def dear(bench):
    change_a(bench, cost=0.2)


def rival(bench):
    bench.ledger.set_pod("rival", contending("other"), "a")
    return PodTemplateInfo(contending("own"))


def cached(bench):
    bench.ledger.set_node(node("b", labels={"data.malleo.dev/imagenet": ""}))
    return shape(preferences=Preferences(data_labels=frozenset(["data.malleo.dev/imagenet"])))


def preferred(bench):
    return shape(preferences=Preferences(nodes=((1, *on(host="b")),)))


def softly_tainted(bench):
    change_a(bench, soft_taints=(Taint("spot", effect="PreferNoSchedule"),))


def shy(bench):
    bench.stranger("a", labels={"app": "db"})
    return shape(preferences=Preferences(pods=((-1, *term("host", app="db")),)))


@pytest.mark.parametrize(
    ("score", "arrange"),
    [
        ("packing", fuller),
        ("packing", gpu_node),
        ("load", busy),
        ("cost", dear),
        ("interference", rival),
        ("data", cached),
        ("preferences", preferred),
        ("preferences", softly_tainted),
        ("preferences", shy),
    ],
)
def test_a_score_changes_the_choice_and_yields_to_a_constraint(score, arrange):
    def choice(weights, cordoned=False):
        bench = Bench(node("a"), node("b"), policy=Default(score=weighted(weights)))
        bench.remove(bench.end(bench.run("earlier", 1)))  # so that the old ranking is cached
        worker = arrange(bench)
        if cordoned:
            bench.ledger.set_node(replace(bench.ledger.cluster.nodes["b"], taints=(CORDON,)))
        return nodes_of(bench.run("job", 1, worker=worker))

    assert choice({score: 0}) == ["a"]
    assert choice({}) == ["b"]
    assert choice({score: 10**6}, cordoned=True) == ["a"]


def test_use_that_requests_account_for_is_as_good_as_no_reading():
    bench = Bench(node("a"), node("b"), policy=Default())
    bench.stranger("a", cpu=2), bench.stranger("b", cpu=2)
    bench.ledger.set_load({"a": {"cpu": 2}})
    assert nodes_of(bench.run("job", 1)) == ["a"]


def test_a_workloads_own_pods_stay_together_so_that_its_rival_can_keep_apart():
    bench = Bench(node("a"), node("b"), policy=Default())
    jobs = [bench.run(name, 2, worker=PodTemplateInfo(contending(name))) for name in "xy"]
    assert [nodes_of(job) for job in jobs] == [["a", "a"], ["b", "b"]]
