"""Other projects' workloads, on stand-ins that are shaped as those projects' source makes them."""

import pytest

from malleo.kube.resources import ELASTIC_JOBS, POD_GROUPS, PODS
from tests.api_server import eventually
from tests.controllers.chaos.proxy import proxied
from tests.controllers.groups import others
from tests.controllers.groups.workloads import name_of, template
from tests.controllers.process import Operator

ELASTIC = {"shrinkable": "true", "rescale_gap_seconds": 0}
BY_ANOTHER = {"schedulerName": "default-scheduler"}


@pytest.fixture
async def tenant(tenant):
    await others.install(tenant.kube, *others.OWNERS, others.COSCHEDULING_GROUPS)
    await tenant.add_node()
    return tenant


def jobset(tenant, pods):
    entries = others.replicated_job("lead", pods), others.replicated_job("rest", pods, 3, None)
    return others.make_jobset(tenant, "work", *entries)


def ray_cluster(tenant, pods):
    groups = [
        others.worker_group("one", pods, 1, minReplicas=1),
        others.worker_group("two", pods, minReplicas=1, numOfHosts=2),
        others.worker_group("off", pods, 5, minReplicas=5, suspend=True),
    ]
    return others.make_ray_job(tenant, "work", pods, *groups)


OF_FOUR = {
    "JobSet": jobset,
    "TrainJob": lambda tenant, pods: others.make_train_job(tenant, "work", pods, 4),
    "LeaderWorkerSet": lambda t, pods: others.make_leader_worker_set(t, "work", pods, size=4),
    "RayJob": ray_cluster,
    "PyTorchJob": lambda tenant, pods: others.make_pytorch_job(tenant, "work", pods, 3),
    "MPIJob": lambda tenant, pods: others.make_mpi_job(tenant, "work", pods, 3),
    "coscheduled-PyTorchJob": lambda tenant, pods: others.make_pytorch_job(
        tenant, "work", pods, 3, scheduler="malleo"
    ),
    "coscheduled-MPIJob": lambda tenant, pods: others.make_mpi_job(
        tenant, "work", pods, 3, scheduler="malleo"
    ),
}


@pytest.mark.parametrize("kind", OF_FOUR)
async def test_with_no_annotation_it_starts_whole(tenant, kind):
    await tenant.occupy("other", 1)
    await OF_FOUR[kind](tenant, template())
    await tenant.until_pods(0, 4, told="needs 4 pods, 3 fit")
    await tenant.delete(ELASTIC_JOBS, "other")
    await tenant.until_pods(4)
    (group,) = await tenant.list(POD_GROUPS)
    await tenant.until_group(name_of(group), phase="Running", running=4)


async def test_a_jobsets_stages_and_restarts_are_groups_of_their_own(tenant):
    entries = [
        others.replicated_job("load", template("load")),
        others.replicated_job("train", template(), 2, 2, after={"load": "Complete"}),
    ]
    work = await others.make_jobset(tenant, "work", *entries)
    (load,) = await tenant.until_pods(1, app="load")
    await tenant.exit(load, 0)

    async def has_second_stage():
        await others.sync_jobset(tenant, work)
        return await tenant.live()

    await eventually(has_second_stage, "second stage")
    for name in (await tenant.until_pods(4))[:2]:
        await tenant.exit(name, 0)
    (train,) = (g for g in await tenant.groups_of(work) if g["spec"]["minMember"] == 4)
    await tenant.until_group(name_of(train), phase="Running", credited=2)
    await others.suspend_jobset(tenant, work)
    await tenant.until_group_waits(name_of(train), "Suspended", 'the JobSet "work"')
    await others.suspend_jobset(tenant, work, False)
    await tenant.until_pods(2)
    await others.restart_jobset(tenant, work)
    await tenant.until_pods(1, app="load")
    assert sorted(g["spec"]["minMember"] for g in await tenant.groups_of(work)) == [1, 1, 4]


async def test_a_leader_that_starts_alone_has_room_held_for_its_workers(tenant):
    pods, terms = template(cpu=1.5), {"startupPolicy": "LeaderReady"}
    leader = template("leader", cpu="500m")
    work = await others.make_leader_worker_set(tenant, "work", pods, 2, 3, leader, **terms)
    assert await tenant.until_pods(1, 1, "leader", told="created later") == ["work-0"]
    await tenant.submit("other")
    await tenant.until_waiting("other", "InsufficientResources")
    await others.make_lws_workers(tenant, work)
    await tenant.until_pods(2)


async def test_a_launcher_that_waits_for_its_workers_finds_room(tenant):
    terms = {"launcher": template("launcher"), "launcherCreationPolicy": "WaitForWorkersReady"}
    work = await others.make_mpi_job(tenant, "work", template(), 3, **terms)
    await tenant.until_pods(3)
    await tenant.submit("other")
    await tenant.until_waiting("other", "InsufficientResources")
    await others.make_mpi_launcher(tenant, work)
    await tenant.until_pods(1, app="launcher")


async def test_a_group_does_not_wait_for_pods_that_another_scheduler_places(tenant):
    work = await others.make_mpi_job(tenant, "work", template(), 2, template("l", spec=BY_ANOTHER))
    await tenant.until_group(await tenant.group_of(work, minMember=2), phase="Running")


async def test_a_ray_cluster_shrinks_to_its_head_and_each_groups_minimum(tenant):
    groups = [
        others.worker_group("spare", template("spare", **ELASTIC), 2),
        others.worker_group("core", template("core"), 1, minReplicas=1),
    ]
    work = await others.make_ray_cluster(tenant, "work", template("head"), *groups)
    await tenant.until_group(await tenant.group_of(work, shrinkable=True), running=4)
    await tenant.occupy("urgent", 2)
    assert [len(await tenant.placed(app)) for app in ("head", "core", "spare")] == [1, 1, 0]


async def test_an_elastic_pytorch_job_gives_up_its_highest_workers(tenant):
    terms = {"master": False, "elasticPolicy": {"minReplicas": 2}}
    work = await others.make_pytorch_job(tenant, "work", template(**ELASTIC), 4, **terms)
    await tenant.until_pods(4)
    await tenant.occupy("urgent", 2)
    assert await tenant.placed() == ["work-worker-0", "work-worker-1"]
    await others.report(tenant, work, conditions=[others.true_condition("Succeeded", "Done")])
    await tenant.exit("work-worker-0", 1)
    await tenant.occupy("next", 1)


@pytest.mark.parametrize("terms", [{"scheduler": "malleo"}, {}], ids=["flag", "annotation"])
async def test_of_two_spark_drivers_only_one_starts_and_its_executors_fit(tenant, terms):
    pods = template() if terms else template(min_members=3)
    first = await others.make_spark_application(tenant, "first", pods, **terms)
    await tenant.until_pods(1)
    await others.make_spark_application(tenant, "second", pods, **terms)
    await tenant.until_pods(1, 1, told="created later")
    for number in (1, 2):
        await others.make_spark_executor(tenant, first, number)
    assert await tenant.until_pods(3, 1) == ["first-driver", "first-exec-1", "first-exec-2"]


async def test_a_coscheduling_group_may_come_late_and_be_edited(tenant):
    for name in "abcde":
        await tenant.add_pod(name, template(labels={others.COSCHEDULING_LABEL: "late"}))
    await tenant.until_pods(0, 5, told='the PodGroup "late" does not exist')
    theirs = await others.make_coscheduling_group(tenant, "late", minMember=5)
    await tenant.until_pods(0, 5, told="needs 5 pods")
    await tenant.change(others.COSCHEDULING_GROUPS, "late", minMember=3)
    await tenant.until_pods(4, 1)
    await tenant.group_of(theirs, minMember=3)
    await tenant.delete(others.COSCHEDULING_GROUPS, "late")
    await tenant.until_pods(4, 1, told='the PodGroup "late" does not exist')


async def test_it_answers_to_the_scheduler_name_that_kuberay_forces(tenant, operator):
    await operator.ensure_running(
        "--scheduler-name=a", "--scheduler-name=scheduler-plugins-scheduler"
    )
    await tenant.occupy("other", 1)
    group = others.worker_group("workers", template(), 3)
    await others.make_ray_cluster(tenant, "work", template(), group, coscheduling=True)
    await tenant.until_pods(0, 4, told="needs 4 pods, 3 fit")
    await tenant.delete(ELASTIC_JOBS, "other")
    await tenant.until_pods(4)


async def test_a_gated_pod_finds_a_group_that_came_while_it_was_gated(tenant):
    gate = {"schedulingGates": [{"name": "example.com/later"}]}
    for name, spec in ("gated", gate), ("free", {}):
        await tenant.add_pod(name, template(labels={others.COSCHEDULING_LABEL: "late"}, spec=spec))
    await tenant.until_event("free", "NotFound")
    await others.make_coscheduling_group(tenant, "late", minMember=2)
    await tenant.change(PODS, "gated", schedulingGates=None)
    await tenant.until_pods(2)


async def test_a_jobset_with_exclusive_placement_is_left_to_gangs_of_one(tenant):
    """Its webhook would refuse the other pods until the first has a node."""
    entry = others.replicated_job("work", template(), parallelism=5)
    exclusive = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}
    entry["template"]["metadata"] = {"annotations": exclusive}
    await others.make_jobset(tenant, "work", entry)
    await tenant.until_pods(4, 1)
    assert not await tenant.list(POD_GROUPS)


async def test_ray_workers_that_exit_and_are_replaced_lower_no_minimum(tenant):
    group = others.worker_group("core", template(**ELASTIC), 2, minReplicas=2)
    work = await others.make_ray_cluster(tenant, "work", template("head"), group)
    name = await tenant.group_of(work)
    for index in range(3):
        await tenant.exit((await tenant.until_pods(2))[0], 0)
        await tenant.until_group(name, phase="Scheduling", succeeded=index + 1, credited=0)
        await others.make_ray_replica(tenant, work, "core", index)
    await tenant.until_pods(2)
    await tenant.submit("urgent", 2)
    await tenant.until_waiting("urgent", "InsufficientResources")


async def test_pods_wait_for_their_group_while_the_api_server_fails(
    tenant, operator, operator_kubeconfig
):
    operator.stop()
    async with proxied(operator_kubeconfig) as (proxy, kubeconfig):
        proxy.failing = lambda request: "/jobs/" in request.path
        own = Operator(kubeconfig)
        try:
            await own.ensure_running()
            await others.make_jobset(tenant, "work", others.replicated_job("a", template(), 1, 5))
            await tenant.until_pods(0, 5, told="OwnerUnreadable")
            proxy.failing = lambda request: False
            await tenant.until_pods(0, 5, told="needs 5 pods")
        finally:
            own.stop()
