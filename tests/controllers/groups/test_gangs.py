"""PodGroups on the real API server, with the real Job controller and kube-scheduler."""

import pytest

from malleo.api.objects import API_VERSION, GATE, GROUP_LABEL, NODE_ANNOTATION
from malleo.kube.resources import BUDGETS, ELASTIC_JOBS, NODES, POD_GROUPS, PODS
from malleo.sandbox.simulated import HOLD
from tests.api_server import condition, eventually, manifests
from tests.controllers.stage import JOBS, container, role

WAYS = {"scheduler": {"schedulerName": "malleo"}, "gate": {"schedulingGates": [{"name": GATE}]}}


class Gangs:
    """Makes gangs whose members join in one of the two ways."""

    def __init__(self, stage, way):
        self.stage = stage
        self.way = way

    async def group(self, name, size, **spec):
        manifest = {"apiVersion": API_VERSION, "kind": "PodGroup", "metadata": {"name": name}}
        await self.stage.create({**manifest, "spec": {"minMember": size, **spec}})

    def template(self, group, cpu=1, annotations=None, **spec):
        metadata = {"labels": {GROUP_LABEL: group} if group else {}, "annotations": annotations}
        return role(cpu, metadata, restartPolicy="Never", **WAYS[self.way], **spec)["template"]

    async def pod(self, name, group, **more):
        template = self.template(group, **more)
        template["metadata"]["name"] = name
        await self.stage.create({"apiVersion": "v1", "kind": "Pod", **template})

    async def job(self, name, pods, group=None, **more):
        (_, job) = manifests("gangs/batch-job.yaml")
        template = self.template(group or name, **more)
        job["spec"] |= {"completions": pods, "parallelism": pods, "template": template}
        await self.stage.create({**job, "metadata": {"name": name}})

    async def whole(self, name, size, pod=None, **spec):
        await self.group(name, size, **spec)
        await self.job(name, size, **(pod or {}))

    async def replicated(self, name, size, pod=None, **spec):
        """A Job pauses before it replaces a pod, and a ReplicaSet does not."""
        await self.group(name, size, **spec)
        template = self.template(name, **(pod or {}))
        template["spec"]["restartPolicy"] = "Always"
        spec = {"replicas": size, "selector": {"matchLabels": {GROUP_LABEL: name}}}
        manifest = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": name}}
        await self.stage.create({**manifest, "spec": {**spec, "template": template}})

    async def members(self, group):
        return await self.stage.list(PODS, labelSelector=f"{GROUP_LABEL}={group}")

    async def placed(self, group):
        return [
            pod
            for pod in await self.members(group)
            if pod["status"]["phase"] in ("Pending", "Running")
            if "nodeName" in pod["spec"]
            or NODE_ANNOTATION in pod["metadata"].get("annotations", {})
        ]

    async def until_running(self, name, count):
        return await self.stage.until(name, kind=POD_GROUPS, phase="Running", running=count)

    async def until_waiting(self, name, reason, words=""):
        return await self.stage.until_waiting(name, reason, words, POD_GROUPS)

    async def until_told(self, name, words):
        async def told():
            in_events = any(words in message for _, message in await self.stage.events(name))
            scheduled = condition(await self.stage.pod(name), "PodScheduled")
            return in_events and words in scheduled.get("message", "") and scheduled

        return await eventually(told, f"{words!r} on {name}")


@pytest.fixture(params=WAYS)
def gangs(request, stage):
    return Gangs(stage, request.param)


@pytest.fixture
def direct(stage):
    return Gangs(stage, "scheduler")


async def test_a_gang_of_20_with_room_for_8_gets_none_and_each_member_says_why(stage, gangs):
    await stage.add_node(cpus=20)
    await stage.submit("other", 12)
    await stage.until_running("other", 12)
    await gangs.whole("gang", 20)
    await gangs.until_waiting("gang", "InsufficientResources", "needs 20 pods, 8 fit")
    name = (await gangs.members("gang"))[-1]["metadata"]["name"]
    assert (await gangs.until_told(name, "8 fit"))["reason"] != "Unschedulable"
    assert not await gangs.placed("gang")
    await stage.delete(ELASTIC_JOBS, "other")
    await gangs.until_running("gang", 20)


async def test_of_two_interleaved_gangs_with_room_for_one_one_runs_and_then_the_other(stage, gangs):
    await stage.add_node()
    await gangs.group("a", 3)
    for index in range(3):
        for group in "ab":
            await gangs.pod(f"{group}-{index}", group)
    await gangs.until_told("b-0", 'there is no PodGroup "b"')
    await gangs.group("b", 3)
    await gangs.until_running("a", 3)
    await gangs.until_waiting("b", "InsufficientResources")
    assert not await gangs.placed("b")
    for index in range(3):
        await stage.exit(f"a-{index}", 0)
    await stage.until("a", kind=POD_GROUPS, phase="Finished", succeeded=3)
    await gangs.until_running("b", 3)


async def test_when_one_of_ten_never_starts_all_room_is_given_back(stage, gangs):
    await stage.add_node(cpus=10)
    await gangs.group("gang", 10)
    await gangs.job("nine", 9, "gang")
    await gangs.job("tenth", 1, "gang", annotations={HOLD: ""})
    await stage.until("gang", kind=POD_GROUPS, phase="Scheduling", running=9)
    await stage.kube.patch(POD_GROUPS, stage.name, "gang", {"spec": {"scheduleTimeoutSeconds": 1}})
    await stage.until_event("gang", "TimedOut", "9 of the 10 members")
    await stage.submit("next", 10)
    await stage.until_running("next", 10)
    assert not await gangs.placed("gang")
    assert not (await stage.kube.get(JOBS, stage.name, "nine"))["status"].get("failed")


async def test_a_bare_pod_is_left_after_a_time_out_and_the_group_says_so(stage, direct):
    await stage.add_node()
    await direct.group("gang", 2, scheduleTimeoutSeconds=1)
    await direct.pod("runs", "gang")
    await direct.pod("stuck", "gang", annotations={HOLD: ""})
    await stage.until_event("gang", "TimedOut", "room is still held by runs, stuck")
    await stage.start("stuck")
    await direct.until_running("gang", 2)


async def test_gangs_that_have_half_a_quota_each_say_that_it_blocks_them(stage, gangs):
    await stage.add_node(cpus=16)
    await stage.add_quota(cpu=4)
    for group in "ab":
        await gangs.group(group, 4)
        for index in range(2):
            await gangs.pod(f"{group}-{index}", group)
    for group in "ab":
        await gangs.until_waiting(group, "QuotaExceeded", "has 2 of the 4 members")


async def test_of_two_elastic_jobs_that_would_halve_a_quota_one_runs(stage):
    await stage.add_node(cpus=16)
    await stage.add_quota(cpu=4)
    for name in "ab":
        await stage.submit(name, 4)
    await stage.until_running("a", 4)
    await stage.until_waiting("b", "QuotaExceeded")


async def test_after_a_drain_a_gangs_replacement_goes_before_new_work(stage, gangs):
    for name in "ab":
        await stage.add_node(name, 1)
    await gangs.replicated("gang", 2)
    await gangs.until_running("gang", 2)
    await stage.submit("new", priorityClassName="high")
    await stage.until_waiting("new", "InsufficientResources")

    await stage.kube.patch(NODES, None, "b", {"spec": {"unschedulable": True}})
    (drained,) = (p for p in await gangs.members("gang") if p["spec"]["nodeName"] == "b")
    metadata = {"name": drained["metadata"]["name"]}
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata}
    await stage.kube.act(PODS, stage.name, metadata["name"], "eviction", eviction)
    await gangs.until_waiting("gang", "InsufficientResources", "needs 1 more pod")
    await stage.add_node("c", 1)
    await gangs.until_running("gang", 2)
    assert not await stage.pods("new")


async def test_where_one_eviction_is_enough_the_lowest_goes_and_comes_back(stage, gangs):
    await stage.add_node(cpus=2)
    await gangs.replicated("lowest", 1, preemptible=True)
    await gangs.whole("low", 1, {"priorityClassName": "low"}, preemptible=True)
    for name in ("lowest", "low"):
        await gangs.until_running(name, 1)
    spared = await gangs.members("low")
    await gangs.whole("urgent", 1, priorityClassName="high")
    await gangs.until_running("urgent", 1)
    await stage.until_event("lowest", "Preempted", f"{stage.name}/urgent")
    await stage.until_event("urgent", "Preempting", f"{stage.name}/lowest")
    assert await gangs.members("low") == spared
    await stage.exit((await gangs.members("urgent"))[0]["metadata"]["name"], 0)
    await gangs.until_running("lowest", 1)


async def test_work_that_needs_no_gpu_passes_a_gang_that_waits_for_one(stage, gangs):
    await stage.add_node()
    one = {"nvidia.com/gpu": "1"}
    await stage.kube.patch(NODES, None, "a", {"status": {"allocatable": one}}, "status")
    with_gpu = {"containers": [container(resources={"limits": one})]}
    await gangs.whole("holder", 1, with_gpu)
    await gangs.until_running("holder", 1)
    await gangs.whole("head", 1, with_gpu, priorityClassName="high")
    await gangs.until_waiting("head", "InsufficientResources", "lacks nvidia.com/gpu")
    await gangs.whole("behind", 2)
    await gangs.until_running("behind", 2)


async def test_members_beyond_the_minimum_take_free_room_and_shrink_nobody(stage, gangs):
    await stage.add_node(cpus=4)
    await stage.submit("elastic", 1, 4)
    await stage.until_running("elastic", 4)
    await gangs.group("gang", 2, priorityClassName="high")
    await gangs.pod("huge", "gang", cpu=9)
    await gangs.job("small", 4, "gang")
    await gangs.until_running("gang", 2)
    await stage.until_running("elastic", 2)
    await stage.add_node("b", 2)
    await gangs.until_running("gang", 4)
    await gangs.until_told("huge", "even with the cluster empty")


async def test_a_pod_with_no_group_is_a_gang_of_one(stage, gangs):
    await stage.add_node(cpus=2)
    await stage.submit("elastic", 1, 2)
    await stage.until_running("elastic", 2)
    await gangs.pod("alone", None, priorityClassName="high")
    await stage.until_running("elastic", 1)

    async def runs():
        return (await stage.pod("alone"))["status"]["phase"] == "Running"

    await eventually(runs, "running pod")


async def test_a_group_that_lacks_a_member_says_so_and_holds_nothing(stage, direct):
    await stage.add_node()
    await direct.group("gang", 3)
    await direct.until_waiting("gang", "WaitingForMembers", "has 0 of the 3 members")
    await direct.job("two", 2, "gang")
    await direct.pod("gated", "gang", schedulingGates=[{"name": "example.com/other"}])
    await direct.until_waiting("gang", "WaitingForMembers", "it needs; to count, gated needs")
    await stage.submit("next", 4)
    await stage.until_running("next", 4)


async def test_a_pin_that_can_never_be_honoured_closes_no_node(stage):
    await stage.add_node()
    metadata = {"name": "huge", "annotations": {NODE_ANNOTATION: "a"}}
    await stage.create({"apiVersion": "v1", "kind": "Pod", **role(99, metadata)["template"]})
    await eventually(lambda: stage.events("huge"), "Event from kube-scheduler")
    await stage.submit("job", 4)
    await stage.until_running("job", 4)


async def test_a_pod_that_needs_kube_scheduler_is_told_to_use_the_gate(stage, direct):
    await stage.add_node()
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "9Gi"}}}
    exclusive = {"accessModes": ["ReadWriteOncePod"], "volumeName": "disk"}
    await stage.add("PersistentVolumeClaim", "data", claim | exclusive)
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    await direct.pod("alone", None, volumes=volumes)
    await direct.until_told("alone", f"with the scheduling gate {GATE}")


async def test_an_evicted_elastic_job_keeps_its_place_in_line_and_its_retries(stage, direct):
    await stage.add_node(cpus=2)
    await stage.submit("victim", 2, preemptible=True, backoffLimit=0)
    await stage.until_running("victim", 2)
    await stage.submit("newer", 2)
    await direct.whole("urgent", 2, priorityClassName="high")
    await direct.until_running("urgent", 2)
    await stage.until_event("victim", "Preempted", f"{stage.name}/urgent")
    await stage.until_waiting("victim", "InsufficientResources")
    await stage.delete(JOBS, "urgent", propagationPolicy="Background")
    await stage.until("victim", phase="Running", failures=0)


async def test_a_disruption_budget_holds_an_eviction_back(stage, direct):
    await stage.add_node(cpus=2)
    await direct.whole("guarded", 2, preemptible=True)
    await direct.until_running("guarded", 2)
    spec = {"minAvailable": 1, "selector": {"matchLabels": {GROUP_LABEL: "guarded"}}}
    manifest = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "spec": spec}
    await stage.create({**manifest, "metadata": {"name": "keep"}})
    await eventually(lambda: has_status(stage), "status of the budget")
    await stage.submit("urgent", priorityClassName="high")
    await stage.until_waiting("urgent", "InsufficientResources", "PodDisruptionBudget keep")
    await stage.delete(BUDGETS, "keep")
    await stage.until_running("urgent", 1)
    assert not await direct.placed("guarded")


async def has_status(stage):
    return (await stage.list(BUDGETS))[0]["status"].get("observedGeneration")


async def test_the_examples_run_and_a_new_operator_takes_them_over(stage, operator, direct):
    for name, cpus in (("a", 3), ("b", 7)):
        await stage.add_node(name, cpus)
    for example in ("gangs/mixed-shapes.yaml", "gangs/batch-job.yaml"):
        for manifest in manifests(example):
            await stage.create(manifest)
    await direct.until_running("training", 4)
    shards = await direct.until_running("shards", 4)
    operator.stop()
    await operator.ensure_running()
    await stage.submit("urgent", 1, priorityClassName="high")
    await stage.until_running("urgent", 1)
    await stage.until("training", kind=POD_GROUPS, phase="Pending", running=0)
    assert await stage.kube.get(POD_GROUPS, stage.name, "shards") == shards


async def test_deleting_a_group_leaves_its_members_running(stage, direct):
    await stage.add_node()
    await direct.whole("gang", 2)
    await direct.until_running("gang", 2)
    await stage.delete(POD_GROUPS, "gang")
    await stage.submit("next", 1, 4)
    await stage.until_running("next", 2)
    assert len(await direct.placed("gang")) == 2
