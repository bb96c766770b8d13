"""Elastic work shrinks for ordinary pods, which the real kube-scheduler then binds."""

import pytest

from malleo.api.objects import MAKING_ROOM
from malleo.kube.resources import EVENTS, PODS, PRIORITY_CLASSES, STORAGE_CLASSES
from tests.api_server import condition, eventually, priority_class
from tests.controllers.groups.workloads import template
from tests.controllers.test_other_schedulers import CSI_NODES, DRIVER

ORDINARY = {"schedulerName": "default-scheduler"}


def ordinary(app="app", cpu=1, **spec):
    return template(app, cpu, spec=ORDINARY | spec)


async def until_condition(tenant, name, reason):
    async def probe():
        found = condition(await tenant.pod(name), MAKING_ROOM)
        return found.get("reason") == reason and found

    return await eventually(probe, f"{reason} on {name}")


async def test_a_services_pods_share_one_planned_shrink(tenant):
    for name in "ab":
        await tenant.add_node(name)
    await tenant.submit("solver", 1, 8, rescaleGapSeconds=2)
    await tenant.until_running("solver", 8)
    await tenant.add_replicated("Deployment", "serve", 3, ordinary(cpu=2))
    await tenant.until_pods(3)
    (shrink,) = (await tenant.until_running("solver", 2))["status"]["rescales"]
    assert shrink["cause"] == "MakeRoom" and shrink["beneficiary"].startswith(
        f"{tenant.name}/serve-"
    )
    assert not await tenant.list(EVENTS, fieldSelector="reason=Preempted")


async def test_a_pod_that_may_not_preempt_shrinks_a_group_and_the_group_grows_back(tenant):
    polite = priority_class("polite", 50, preemptionPolicy="Never")
    await tenant.kube.create(PRIORITY_CLASSES, polite)
    await tenant.add_node()
    pods = template(shrinkable="true", rescale_gap_seconds=0)
    await tenant.add_replicated("Deployment", "workers", 4, pods)
    await tenant.until_pods(4)
    await tenant.add_pod("notebook", ordinary("notebook", 2, priorityClassName="polite"))
    await tenant.until_pods(1, app="notebook")
    await tenant.until_pods(2, 2)
    await tenant.delete(PODS, "notebook")
    await tenant.until_pods(4)


async def test_nothing_is_taken_for_a_pod_that_a_shrink_would_not_help(tenant):
    await tenant.add_node()
    await tenant.occupy("rigid", 2, preemptible=True)
    await tenant.submit("solver", 1, 2, priorityClassName="low")
    await tenant.until_running("solver", 2)
    polite = priority_class("polite", 50, preemptionPolicy="Never")
    await tenant.kube.create(PRIORITY_CLASSES, polite)
    await tenant.add_pod("lower", ordinary())
    await tenant.add_pod("large", ordinary(cpu=3, priorityClassName="polite"))
    await tenant.add_pod("picky", ordinary(priorityClassName="low", nodeSelector={"no": "such"}))
    assert (await until_condition(tenant, "large", "InsufficientResources"))["status"] == "False"
    await until_condition(tenant, "picky", "NeverFits")
    await tenant.until("solver", replicas=2, rescales=[])
    await tenant.until("rigid", phase="Running", run=0)
    assert not condition(await tenant.pod("lower"), MAKING_ROOM)


async def test_a_flag_turns_it_off(tenant, operator):
    await operator.ensure_running("--no-yield-to-pods")
    await tenant.add_node()
    await tenant.submit("solver", 1, 4)
    await tenant.until_running("solver", 4)
    await tenant.add_pod("notebook", ordinary())
    await tenant.until_pods(0, 1, told="Insufficient cpu")
    await tenant.add_pod("malleos", template("other", 9))
    await tenant.until_pods(0, 1, "other", told="NeverFits")  # That takes longer than a yield.
    await tenant.until("solver", replicas=4, rescales=[])
    await operator.ensure_running()
    await tenant.until_pods(1)


@pytest.mark.slow
async def test_room_that_kube_scheduler_leaves_unused_goes_back_to_the_job(tenant):
    """Malleo does not know how many volumes a node can attach."""
    await tenant.add_node()
    terms = {"provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer"}
    await tenant.kube.create(STORAGE_CLASSES, {"metadata": {"name": tenant.name}, **terms})
    full = {"name": DRIVER, "nodeID": "a", "allocatable": {"count": 0}}
    await tenant.kube.create(CSI_NODES, {"metadata": {"name": "a"}, "spec": {"drivers": [full]}})
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    await tenant.add("PersistentVolumeClaim", "disk", {**claim, "storageClassName": tenant.name})
    await tenant.submit("solver", 1, 4)
    await tenant.until_running("solver", 4)
    volumes = [{"name": "disk", "persistentVolumeClaim": {"claimName": "disk"}}]
    await tenant.add_pod("notebook", ordinary(volumes=volumes))
    await tenant.until_running("solver", 3)
    await until_condition(tenant, "notebook", "RoomUnused")
    assert len((await tenant.until_running("solver", 4))["status"]["rescales"]) == 2
    await tenant.kube.request("DELETE", CSI_NODES.path())
