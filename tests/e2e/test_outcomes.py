"""How jobs end on real nodes."""

import pytest

from malleo.kube.resources import PODS
from tests.api_server import condition, eventually
from tests.e2e.site import command_of, main_of, starts


async def test_a_plain_mpi_program_runs_unchanged_on_more_than_ten_workers(site):
    job = site.example("heat", "solver", minReplicas=2, maxReplicas=11)
    del job["spec"]["mpi"]
    main_of(job, "worker")["resources"] = {"requests": {"cpu": 0.1}}
    line = ["mpirun", "-np", "$(MALLEO_SLOTS)", "/app/heat", "--steps=20"]
    main_of(job, "launcher")["args"] = line
    await site.create(job)
    await site.until("solver", phase="Succeeded")
    assert (await site.pod("solver-launcher"))["spec"]["containers"][0]["args"] == line
    output = await site.output()
    assert [start.hosts for start in starts(output)] == [[f"solver-worker-{i}" for i in range(11)]]
    assert "result steps=20 " in output


@pytest.mark.parametrize("example", ["heat", pytest.param("jacobi", marks=pytest.mark.charm)])
async def test_a_failing_program_is_retried_and_then_fails_with_the_cause(site, example):
    job = site.solver(example, maxReplicas=2, backoffLimit=1)
    command_of(job).append("--steps=many")
    await site.create(job)
    failed = condition(await site.until("solver", phase="Failed", failures=2), "Failed")
    assert "solver-launcher exited with code 2" in failed["message"]
    assert "bad number: many" in failed["message"]
    assert "bad number: many" in await site.output()


async def test_a_mesh_sidecar_neither_keeps_a_job_alive_nor_holds_its_room(site):
    job = site.solver("heat", pause_ms=0, minReplicas=1, maxReplicas=1, slotsPerWorker=2)
    proxy = main_of(site.urgent("proxy", 1, "heat"), "worker") | {"name": "proxy"}
    for role in ("launcher", "worker"):
        job["spec"][role]["template"]["spec"]["containers"].append(proxy)
    await site.create(job)
    await site.until("solver", phase="Succeeded")

    async def nothing_runs():
        return {pod["status"]["phase"] for pod in await site.list(PODS)} <= {"Succeeded", "Failed"}

    await eventually(nothing_runs, "end of the sidecars")
    assert starts(await site.output())[0].hosts == ["solver-worker-0"] * 2


@pytest.mark.slow
async def test_an_image_that_cannot_be_pulled_is_named_and_blocks_nobody(site):
    await site.create(site.urgent("broken", 6, "127.0.0.1:1/no-such-image"))
    await site.until("broken", lambda job: "no-such-image" in str(condition(job, "Running")))
    await site.create(site.urgent("next", 1, "heat"))
    await site.until_waiting("broken", "InvalidTemplate", "no-such-image")
    await site.until_running("next", 1)


@pytest.mark.charm
async def test_another_pod_cannot_reach_the_ccs_port(site):
    await site.create(site.solver("jacobi", maxReplicas=2))
    await site.create(site.urgent("other", 1, "jacobi"))
    await site.until_running("solver", 2)
    await site.until_running("other", 1)
    address = (await site.pod("solver-launcher"))["status"]["podIP"]

    async def connects(pod, host, port):
        script = f"(exec 3<>/dev/tcp/{host}/{port}) 2>/dev/null && echo open || echo closed"
        attempt = ("timeout", "10", "bash", "-c", script)
        return "open" in await site.kubectl("exec", pod, "-c", "main", "--", *attempt)

    assert await connects("other-worker-0", address, 7420)
    assert not await connects("other-worker-0", address, 7421)
    await site.edit("solver", minReplicas=1, maxReplicas=1)
    await site.until_running("solver", 1)
    assert not await connects("other-worker-0", address, 7421)
