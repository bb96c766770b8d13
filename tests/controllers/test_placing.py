"""Topology, scores and delegation, from the API's side."""

import time
from contextlib import suppress
from datetime import UTC, datetime

from malleo.controllers.cache.node_metrics import fresh_usage
from malleo.kube.client import ApiError
from malleo.kube.resources import EVENTS, NODES, POD_GROUPS, PODS, STORAGE_CLASSES, VOLUMES
from tests.api_server import eventually
from tests.controllers.stage import role


async def test_a_job_and_a_gang_with_its_later_members_each_keep_to_one_rack(stage):
    for name in ("a1", "a2", "b1", "b2", "b3"):
        await stage.add_node(name, 1, {"rack": name[0]})
    await stage.gang("gang", 1, {"schedulerName": "malleo"}, topology={"required": "rack"})
    await stage.until("gang", kind=POD_GROUPS, running=1)
    await stage.submit("job", 1, 9, topology={"required": "rack"})
    await stage.until_running("job", 3)
    await stage.add_node("c1", 1, {"rack": "c"})
    # Of members that are created within one second, the shorter name would go first.
    for name in ("second", "third"):
        await stage.member(name, "gang", {"schedulerName": "malleo"})
        await stage.until("gang", kind=POD_GROUPS, running=2)

    async def told():
        return "its topology" in str((await stage.pod("third"))["status"])

    await eventually(told, "word for the third member")
    assert (await stage.pod("second"))["spec"]["nodeName"][0] == "a"
    assert await stage.nodes_of("job") == ["b1", "b2", "b3"]


async def test_an_unknown_label_and_a_malformed_cost_are_named_and_stop_nothing(stage):
    for name, cost in (("a", "0.9"), ("b", "0.3"), ("c", "$2")):
        await stage.add_node(name, 1)
        patch = {"metadata": {"annotations": {"malleo.dev/cost": cost}}}
        await stage.kube.patch(NODES, None, name, patch)

    async def warned():
        found = await stage.kube.request(
            "GET", EVENTS.path("default"), fieldSelector="reason=InvalidCost"
        )
        return any("'$2'" in event["message"] for event in found["items"])

    await eventually(warned, "Event about the cost")
    await stage.submit("strict", 1, topology={"required": "example.com/rak"})
    await stage.until_waiting("strict", "NeverFits", "no node has the label example.com/rak")
    await stage.submit("loose", 2, topology={"preferred": "example.com/rak"})
    await stage.until_running("loose", 2)
    assert await stage.nodes_of("loose") == ["b", "c"]

    async def noted():
        return "UnknownTopology" in dict(await stage.events("loose"))

    await eventually(noted, "Event about the label")
    both = {"required": "rack", "preferred": "rack"}
    assert "topology.required" in await stage.refusal(stage.submit("both", topology=both))


async def test_a_templates_wishes_are_read(stage):
    await stage.add_node("a", 8, taints=[{"key": "spot", "effect": "PreferNoSchedule"}])
    await stage.add_node("b", 8)
    await stage.add_node("c", 8, {"data.malleo.dev/imagenet": ""})
    await stage.add_node("d", 8, {"disk": "ssd"})
    ssd = {"matchExpressions": [{"key": "disk", "operator": "Exists"}]}
    liked = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 5, "preference": ssd}]}
    hungry = {"annotations": {"malleo.dev/contends-for": "memory-bandwidth"}}
    for name, worker, node in (
        ("first", role(metadata=hungry), "b"),
        ("second", role(metadata=hungry), "c"),
        ("picky", role(affinity={"nodeAffinity": liked}), "d"),
        ("reader", role(metadata={"annotations": {"malleo.dev/data": "imagenet"}}), "c"),
    ):
        await stage.submit(name, 2, worker=worker)
        await stage.until_running(name, 2)
        assert await stage.nodes_of(name) == [node] * 2


def test_only_fresh_and_whole_readings_of_load_count():
    def reading(name, age, **usage):
        stamp = datetime.fromtimestamp(time.time() - age, UTC).isoformat()
        return {"metadata": {"name": name}, "timestamp": stamp, "usage": usage}

    readings = [
        reading("fresh", 20, cpu="1500000000n", memory="1Ki"),
        reading("stale", 900, cpu="1", memory="1"),
        reading("partial", 20, cpu="250000u"),
        reading("garbled", 20, cpu="much", memory="1"),
    ]
    assert fresh_usage(readings, time.time()) == {"fresh": {"cpu": 1500, "memory": 1024}}


async def test_a_claim_that_waits_for_its_first_consumer_is_bound_through_delegation(stage):
    for name in "ab":
        await stage.add_node(name)
    local = {"metadata": {"name": stage.name}}
    mode = {
        "provisioner": "kubernetes.io/no-provisioner",
        "volumeBindingMode": "WaitForFirstConsumer",
    }
    await stage.kube.create(STORAGE_CLASSES, {**local, **mode})
    terms = {"storageClassName": stage.name, "accessModes": ["ReadWriteOnce"]}
    on_b = {
        "matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["b"]}]
    }
    volume = {
        "capacity": {"storage": "1Gi"},
        "local": {"path": "/disk"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [on_b]}},
    }
    await stage.add(
        "PersistentVolumeClaim", "disk", {**terms, "resources": {"requests": {"storage": "1Gi"}}}
    )
    volumes = [{"name": "disk", "persistentVolumeClaim": {"claimName": "disk"}}]
    await stage.submit("job", 2, worker=role(volumes=volumes))
    await stage.until_waiting("job", "NeverFits", "a volume's node affinity")
    await stage.kube.create(VOLUMES, {**local, "spec": {**terms, **volume}})
    await stage.until_running("job", 2)
    assert await stage.nodes_of("job") == ["b", "b"]


async def test_a_pinned_pod_that_loses_its_node_is_placed_again(stage):
    await stage.add_node("a", 2)
    await stage.submit("job", 2, worker=role(schedulingGates=[{"name": "example.com/later"}]))
    await stage.until_pod("job-worker-1")
    await stage.add_node("b", 2)
    await stage.add("Pod", "rival", role(nodeName="a")["template"]["spec"])

    async def whole():
        for name in await stage.pods("job"):
            with suppress(ApiError):  # it is being replaced
                await stage.kube.patch(PODS, stage.name, name, {"spec": {"schedulingGates": None}})
        return (await stage.job("job"))["status"]["phase"] == "Running"

    await eventually(whole, "start")
    job = await stage.until_running("job", 2)
    assert await stage.nodes_of("job") == ["a", "b"] and job["status"]["failures"] == 0
