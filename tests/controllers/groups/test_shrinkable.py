"""Members above a shrinkable group's minimum borrow capacity, and give it back."""

import pytest

from malleo.api.objects import API_VERSION
from malleo.kube.resources import BUDGETS, ELASTIC_JOBS, POD_GROUPS, PODS, QUEUES
from tests.api_server import condition, eventually
from tests.controllers.groups.workloads import name_of, template
from tests.controllers.stage import LINGERING, role

ELASTIC = {"shrinkable": "true", "rescale_gap_seconds": 0}
HEAD = {"name": "head", "selector": {"matchLabels": {"role": "head"}}}


async def add_queue(tenant, name, **spec):
    manifest = {"apiVersion": API_VERSION, "kind": "Queue", "metadata": {"name": name}}
    await tenant.kube.create(QUEUES, {**manifest, "spec": spec})


async def add_budget(tenant, **spec):
    spec["selector"] = {"matchLabels": {"app": "app"}}
    await tenant.add_object("policy/v1", "PodDisruptionBudget", "keep", spec)

    async def is_current():
        return (await tenant.list(BUDGETS))[0]["status"].get("observedGeneration")

    await eventually(is_current, "status of the budget")


async def test_a_deployment_gives_back_what_is_needed_and_grows_back(tenant):
    await tenant.add_node(cpus=6)
    web = await tenant.add_replicated("Deployment", "web", 6, template(min_members=2, **ELASTIC))
    before = await tenant.until_pods(6)
    await tenant.occupy("urgent", 3, priorityClassName="high")
    kept = await tenant.until_pods(3, 3, told="grows when there is room")
    assert set(kept) < set(before)
    waiting = [pod for pod in await tenant.live() if name_of(pod) not in kept]
    assert {condition(pod, "PodScheduled")["reason"] for pod in waiting} == {
        "InsufficientResources"
    }
    group = await tenant.group_of(web)
    await tenant.until_event(group, "Shrinking", f"3 members for {tenant.name}/urgent")
    await tenant.submit("greedy", 2, priorityClassName="high")
    await tenant.until_waiting("greedy", "InsufficientResources")
    await tenant.until_group(group, phase="Running", running=3)
    for name in ("greedy", "urgent"):
        await tenant.delete(ELASTIC_JOBS, name)
    assert set(await tenant.until_pods(6)) > set(kept)


async def test_a_queue_that_reclaims_one_cpu_takes_one_member(tenant):
    await tenant.add_node(cpus=8)
    await add_queue(tenant, "owner", guarantee={"cpu": 6})
    await add_queue(tenant, "borrower", guarantee={"cpu": 2})
    terms = {"queue": "borrower", "shrinkable": True, "priorityClassName": "high"}
    await tenant.add_group("gang", 2, **terms)
    await tenant.add_job("job", 8, template(group="gang"))
    await tenant.until_pods(8)
    await tenant.occupy("reclaim", 1, queue="owner")
    assert len(await tenant.placed()) == 7


async def test_groups_and_elastic_jobs_of_different_queues_come_to_fair_shares(tenant):
    await tenant.add_node(cpus=8)
    for name in "ab":
        await add_queue(tenant, name)
    await tenant.submit("job", 1, 8, queue="a")
    await tenant.until_running("job", 8)
    pods = template(labels={"malleo.dev/queue": "b"}, **ELASTIC)
    await tenant.add_replicated("Deployment", "web", 8, pods)
    await tenant.until_running("job", 4)
    await tenant.until_pods(4, 4)
    await tenant.delete(ELASTIC_JOBS, "job")
    await tenant.until_pods(8)
    await tenant.submit("again", 1, 8, queue="a")
    await tenant.until_running("again", 4)
    await tenant.until_pods(4, 4)


async def test_the_head_stays_and_the_others_leave_by_cost_and_index(tenant):
    await tenant.add_node(cpus=5)
    terms = {"roles": [HEAD], "indexLabel": "index", "rescaleGapSeconds": 0}
    await tenant.add_group("gang", 1, shrinkable=True, **terms)
    for index in (10, 2, 1, 3):
        pod = template(group="gang", labels={"index": str(index)})
        if index == 3:
            pod["metadata"]["annotations"]["controller.kubernetes.io/pod-deletion-cost"] = "5"
        await tenant.add_pod(f"w{index}", pod)
    await tenant.add_pod("head", template(group="gang", labels={"role": "head", "index": "99"}))
    left = set(await tenant.until_pods(5))
    for number, name in enumerate(("w10", "w2", "w1", "w3")):
        await tenant.occupy(f"urgent-{number}", 1)
        left.remove(name)
        assert set(await tenant.placed()) == left
    await tenant.submit("too-much", priorityClassName="high")
    await tenant.until_waiting("too-much", "InsufficientResources")


async def test_only_members_on_the_node_that_is_needed_leave(tenant):
    for name in "abc":
        await tenant.add_node(name, 2, {"name": name})
    await tenant.add_group("gang", 1, shrinkable=True)
    for number, node in enumerate("abcbca"):
        await tenant.add_pod(
            f"m{number}", template(group="gang", spec={"nodeSelector": {"name": node}})
        )
        await tenant.until_pods(number + 1)
    await tenant.occupy("urgent", 1, worker=role(2))
    assert await tenant.placed() == ["m0", "m1", "m3", "m5"]


async def test_a_shrink_keeps_within_a_disruption_budget(tenant):
    await tenant.add_node(cpus=5)
    await tenant.add_replicated("Deployment", "web", 5, template(**ELASTIC))
    before = await tenant.until_pods(5)
    await add_budget(tenant, maxUnavailable=2)
    await tenant.submit("three", 3, priorityClassName="high")
    await tenant.until_waiting("three", "InsufficientResources", "PodDisruptionBudget keep")
    assert await tenant.placed() == before
    await tenant.occupy("two", 2)
    await tenant.until_pods(3, 2)


async def test_the_gap_after_a_shrink_outlasts_the_operator(tenant, operator):
    await tenant.add_node()
    await tenant.add_group("gang", 1, shrinkable=True, rescaleGapSeconds=3600)
    pods = template(group="gang")
    pods["metadata"] |= LINGERING
    await tenant.add_replicated("ReplicaSet", "set", 4, pods)
    before = await tenant.until_pods(4)
    await tenant.submit("first", priorityClassName="high")
    (leaving,) = set(before) - set(await tenant.until_pods(3, 1))
    operator.stop()
    await operator.ensure_running()
    await tenant.until_waiting("first", "WaitingForRoom")
    await tenant.let_go(leaving)
    await tenant.until_running("first", 1)
    await tenant.submit("second", 2, priorityClassName="high")
    await tenant.delete(ELASTIC_JOBS, "first")
    await tenant.until_waiting("second", "InsufficientResources", "after the rescale gap")
    await tenant.delete(ELASTIC_JOBS, "second")
    await tenant.until_pods(3, 1, told="the rescale gap has passed")
    await tenant.change(POD_GROUPS, "gang", rescaleGapSeconds=0)
    await tenant.until_pods(4)


async def test_a_shrinkable_job_loses_no_retry_and_finishes(tenant):
    await tenant.add_node(cpus=3)
    pods = template(min_members=1, **ELASTIC)
    job = await tenant.add_job("job", 3, pods, completionMode="Indexed", backoffLimit=0)
    await tenant.until_pods(3)
    await tenant.occupy("urgent", 2)
    (first,) = await tenant.placed()
    assert first.startswith("job-0-")
    await tenant.delete(ELASTIC_JOBS, "urgent")
    for name in await tenant.until_pods(3):
        await tenant.exit(name, 0)
    await tenant.until_group(await tenant.group_of(job), phase="Finished")
    assert len(await tenant.list(PODS, labelSelector="app=app")) == 3


@pytest.mark.slow
async def test_a_member_that_cannot_be_evicted_stays(tenant):
    """The API server refuses to evict a pod that two budgets cover, whatever they allow."""
    await tenant.add_node(cpus=2)
    web = await tenant.add_replicated("Deployment", "web", 2, template(**ELASTIC))
    before = await tenant.until_pods(2)
    for name in "ab":
        spec = {"maxUnavailable": 2, "selector": {"matchLabels": {"app": "app"}}}
        await tenant.add_object("policy/v1", "PodDisruptionBudget", name, spec)
    await tenant.submit("urgent", priorityClassName="high")
    await tenant.until_event(group := await tenant.group_of(web), "Shrinking")
    await tenant.delete(ELASTIC_JOBS, "urgent")
    await tenant.until_event(group, "ShrinkFailed")
    await tenant.until_group(group, running=2, evicting=[])
    assert await tenant.placed() == before
    await tenant.delete(BUDGETS, "a")
    await tenant.occupy("again", 1)
