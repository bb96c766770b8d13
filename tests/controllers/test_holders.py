"""Holder pods on the real API server. The tests report what a kubelet and a plugin would."""

import signal

import pytest

from malleo.kube.resources import PODS, SHARE_PODS
from tests.api_server import eventually
from tests.controllers.stage import Stage, container


class Holders(Stage):
    async def on(self, node, count=1):
        async def probe():
            pods = await self.list(PODS, fieldSelector=f"spec.nodeName={node}")
            started = [pod for pod in pods if pod["status"]["phase"] == "Running"]
            return len(started) == len(pods) == count and [p["metadata"]["name"] for p in pods]

        return await eventually(probe, f"{count} holders on {node}")

    async def got(self, name, device):
        (report,) = (await self.pod(name))["status"]["initContainerStatuses"]
        report["state"]["terminated"]["message"] = device
        await self.report(name, initContainerStatuses=[report])


@pytest.fixture
def holders(stage):
    return Holders(stage.kube, "malleo-system")


async def test_a_gpu_is_held_from_its_first_share_to_its_last(stage, holders, operator):
    await stage.add_gpu_node(gpus=["GPU-1", "GPU-2"], plugin=True)
    await stage.share("x", 0.4)
    await stage.until_waiting("x", "WaitingForRoom", "holder pod", SHARE_PODS)
    (holder,) = await holders.on("a")
    await holders.got(holder, "GPU-2")
    await stage.until_share("x", phase="Running", deviceID="GPU-2")

    operator.stop(signal.SIGTERM)
    await operator.ensure_running()
    await stage.share("y", 0.4)
    await stage.until_share("y", phase="Running", deviceID="GPU-2")
    whole = container(resources={"limits": {"nvidia.com/gpu": 1}})
    await stage.submit("whole", 1, 2, worker={"template": {"spec": {"containers": [whole]}}})
    await stage.until_running("whole", 1)
    await stage.delete(SHARE_PODS, "x")
    await stage.until_empty(PODS, fieldSelector="metadata.name=x")
    assert await holders.on("a") == [holder]
    await stage.exit("y", 0)
    await stage.until_running("whole", 2)
    assert not await holders.list(PODS)


async def test_s4_a_share_goes_elsewhere_if_its_holder_cannot_start(stage, holders):
    await stage.add_gpu_node("a", ["GPU-1"], plugin=True)
    await stage.share("x", 0.4)
    (holder,) = await holders.on("a")
    await stage.add_gpu_node("b", ["GPU-2"], plugin=True)
    await holders.report(holder, phase="Failed", reason="OutOfpods", message="Pod was rejected")
    await holders.got(*await holders.on("b"), "GPU-2")
    await stage.until_share("x", phase="Running", nodeName="b", deviceID="GPU-2")
    await stage.until_event("x", "HolderFailed", "OutOfpods")


async def test_shares_leave_a_gpu_whose_holder_is_deleted(stage, holders):
    await stage.add_gpu_node("c", ["GPU-1", "GPU-2"], plugin=True)
    await stage.share("x", 0.4)
    (holder,) = await holders.on("c")
    await holders.got(holder, "GPU-1")
    await stage.until_share("x", phase="Running")
    await holders.delete(PODS, holder)
    await stage.until_share("x", phase="Pending")
    await holders.got(*await holders.on("c"), "GPU-2")
    await stage.until_share("x", phase="Running", deviceID="GPU-2")


async def test_the_workers_of_a_job_wait_for_their_holders(stage, holders):
    await stage.add_gpu_node("d", ["GPU-1", "GPU-2"], plugin=True)
    template = {"spec": {"containers": [container(cpu=0)]}}
    await stage.submit("job", 4, worker={"template": template, "gpu": {"request": 0.5}})
    first, second = await holders.on("d", 2)
    await holders.got(first, "GPU-2")
    assert not await stage.pods("job")
    await holders.got(second, "GPU-1")
    await stage.until_running("job", 4)


async def test_a_gang_that_loses_a_member_while_it_waits_for_a_holder_does_not_start(
    stage, holders
):
    await stage.add_gpu_node("e", ["GPU-1"], plugin=True)
    await stage.gang("pair", 0, {}, minMember=2)
    for name in "xy":
        await stage.share(name, 0.4, labels={"malleo.dev/pod-group": "pair"})
    await holders.on("e")
    await stage.delete(SHARE_PODS, "y")
    await stage.until_waiting("x", "WaitingForMembers", "has 1 of the 2", SHARE_PODS)
    await holders.until_empty(PODS)
    assert not await stage.list(PODS)
