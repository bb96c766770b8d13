"""Drains, an upgrade and a node's death. The last leaves two nodes, so this file sorts last."""

import asyncio
import os
import re
import signal
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from malleo.kube.resources import NODES, PODS
from malleo.sandbox.state import State
from tests.api_server import condition, eventually
from tests.e2e.site import ROOT, command_of, result, saves, starts
from tests.processes import running_in


async def worker_nodes(site):
    workers = "!node-role.kubernetes.io/control-plane"
    nodes = (await site.kube.request("GET", NODES.path(), labelSelector=workers))["items"]
    assert len(nodes) == 3
    return [node["metadata"]["name"] for node in nodes]


@asynccontextmanager
async def all_output(site):
    """Of every launcher that the job has had, in order."""
    logs = {}

    async def follow():
        while True:
            pod = await site.pod("solver-launcher")
            main = (pod or {}).get("status", {}).get("containerStatuses") or [{"state": {}}]
            if "running" in main[0]["state"] and pod["metadata"]["uid"] not in logs:
                lines = logs[pod["metadata"]["uid"]] = []
                follower = await site.spawn("logs", "--follow", "solver-launcher", "-c", "main")
                followers.append((follower, asyncio.create_task(copy(follower, lines))))
            await asyncio.sleep(0.2)

    async def copy(follower, lines):
        async for line in follower.stdout:
            lines.append(line.decode())

    followers, task = [], asyncio.create_task(follow())
    try:
        yield lambda: "".join(line for lines in logs.values() for line in lines)
    finally:
        task.cancel()
        for follower, copier in followers:
            if follower.returncode is None:
                follower.kill()
            await copier


async def until_computing(site, output, size):
    await site.until_running("solver", size)
    ready = rf"processes={size} \S+\nMALLEO READY\n(?:(?:progress|checkpoint).*\n)*\Z"
    await eventually(lambda: re.search(ready, output()), output, site.patience)


async def drain(site, node):
    await site.kubectl(
        "drain", node, "--ignore-daemonsets", "--delete-emptydir-data", "--timeout=120s"
    )


@pytest.mark.slow
async def test_each_node_is_drained_in_turn_and_no_step_is_repeated(site):
    expected = await site.undisturbed_result("heat")
    async with all_output(site) as output:
        await site.create(site.solver("heat", rescaleGapSeconds=1))
        for node in await worker_nodes(site):
            await until_computing(site, output, 6)
            try:
                await drain(site, node)
                await until_computing(site, output, 4)
            finally:
                await site.kubectl("uncordon", node)
        await until_computing(site, output, 6)
        await site.finish("heat")
        await eventually(lambda: "result" in output(), output)
    assert [start.step for start in starts(output())] == [0, *saves(output())]
    assert result(output()) == expected


@pytest.mark.charm
async def test_draining_a_charm_jobs_highest_workers_loses_nothing(site):
    expected = await site.undisturbed_result("jacobi")
    await site.create(site.solver("jacobi", pause_ms=30))
    await site.until_running("solver", 6)
    await site.until_output("progress step=")
    node = (await site.pod("solver-worker-5"))["spec"]["nodeName"]
    try:
        await drain(site, node)
        await site.until("solver", phase="Running", replicas=4, run=0)
    finally:
        output = await site.finish("jacobi")
        await site.kubectl("uncordon", node)
    assert [start.step for start in starts(output)] == [0, *saves(output)]
    assert result(output) == expected


async def test_an_upgrade_in_the_middle_of_a_rescale_loses_nothing(site, cluster):
    expected = await site.undisturbed_result("heat")
    await site.create(site.gated_solver())
    await eventually(lambda: site.pod("solver-worker-0"), "worker", site.patience)
    await site.kubectl("wait", "--for=condition=Ready", "--timeout=120s", "pod/solver-worker-0")
    await site.touch(site.file("sshd-0"))
    await site.until_running("solver", 1)
    await site.edit("solver", maxReplicas=2)
    await site.until("solver", lambda job: "sshd" in condition(job, "Rescaling").get("message", ""))
    helm = await asyncio.create_subprocess_exec(
        *("helm", "upgrade", "malleo", ROOT / "helm/malleo", "--namespace=malleo-system"),
        *("--reuse-values", "--set=nodeLossSeconds=1", "--wait"),
        env=cluster,
    )
    assert await helm.wait() == 0
    await site.touch(site.file("sshd-1"))
    await site.until("solver", phase="Running", replicas=2, run=0)
    output = await site.finish("heat")
    assert [start.step for start in starts(output)] == [0, *saves(output)]
    assert result(output) == expected


@pytest.mark.kills_a_node
@pytest.mark.slow
async def test_after_a_nodes_death_at_most_one_checkpoint_interval_is_repeated(site, cluster):
    expected = await site.undisturbed_result("heat")
    job = site.solver("heat", pause_ms=20)
    command_of(job).append("--checkpoint-every=200")
    async with all_output(site) as output:
        await site.create(job)
        await eventually(lambda: "progress step=300" in output(), output, site.patience)
        ours = (await site.kube.request("GET", PODS.path("malleo-system")))["items"]
        operators = (pod for pod in ours if pod["spec"]["containers"][0]["name"] == "operator")
        spared = {p["spec"]["nodeName"] for p in (*operators, await site.pod("solver-launcher"))}
        node = min(set(await worker_nodes(site)) - spared)
        directory = State(Path(cluster["MALLEO_SANDBOX"])).node(node)
        os.kill(running_in(directory, "unshare"), signal.SIGKILL)
        await site.until("solver", phase="Running", replicas=4, restarts={"NodeLoss": 1})
        await site.finish("heat")
        await eventually(lambda: "result" in output(), output)
    reached = re.findall(r"progress step=(\d+)", output().rpartition("start step=")[0])
    assert 0 <= int(reached[-1]) - starts(output())[-1].step <= 200
    assert result(output()) == expected
