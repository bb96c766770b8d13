"""The CRDs, the chart and the operator on the control plane of each version that is admitted."""

import pytest
import yaml

from malleo.api.objects import API_VERSION
from malleo.kube.client import connect
from malleo.kube.resources import BUDGETS, POD_GROUPS, QUEUES
from malleo.sandbox import versions
from malleo.sandbox.process import run
from tests.api_server import eventually
from tests.controllers.process import Operator, chart_kubeconfig
from tests.controllers.sidecar import sidecars_of
from tests.controllers.stage import Stage, container, role
from tests.installation import helm


@pytest.fixture(params=versions.TESTED)
async def stage(request, tmp_path):
    """The chart's pods only seem to run, so a process stands for them, with the same rights."""
    with helm.sandbox_with(nodes=2, cpus=8, simulated=True, kubernetes=request.param) as sandbox:
        command = "helm", "install", "trial", helm.CHART, "--namespace=trial", "--create-namespace"
        run(*command, "--wait", env=sandbox.environment())
        operator = Operator(chart_kubeconfig(sandbox, tmp_path))
        try:
            await operator.ensure_running()
            async with connect(sandbox.kubeconfig) as kube:
                served = await kube.request("GET", "/version")
                assert served["gitVersion"].startswith(f"v{request.param}.")
                yield Stage(kube, "default")
        finally:
            operator.stop()
        assert "Traceback" not in operator.new_log()


def queue(**spec):
    return {"apiVersion": API_VERSION, "kind": "Queue", "metadata": {"name": "team"}, "spec": spec}


def test_the_chart_admits_versions_from_the_oldest_that_is_tested():
    chart = yaml.safe_load((helm.CHART / "Chart.yaml").read_text())
    assert chart["kubeVersion"] == f">={versions.OLDEST}.0-0"


@pytest.mark.versions
async def test_the_chart_installs_and_workloads_of_every_kind_start(stage):
    upside_down = queue(guarantee={"cpu": 2}, limit={"cpu": "1500m"})
    assert "below the guarantee" in await stage.refusal(stage.kube.create(QUEUES, upside_down))
    await stage.kube.create(QUEUES, queue(guarantee={"cpu": 2}, limit={"cpu": 4}))

    await stage.submit("elastic", 1, 6, queue="team")
    await stage.until_running("elastic", 4)
    await stage.edit("elastic", maxReplicas=2)
    await stage.until_running("elastic", 2)

    ways = {
        "named": {"schedulerName": "malleo"},
        "gated": {"schedulingGates": [{"name": "malleo.dev/gang"}]},
    }
    for name, way in ways.items():
        await stage.gang(name, 2, way)
        await stage.until(name, kind=POD_GROUPS, phase="Running", running=2)

    mpirun = role(containers=[container(command=["mpirun"])])
    async with sidecars_of(stage):
        await stage.submit("mpi", 2, runtime="MPI", launcher=mpirun)
        await stage.until_running("mpi", 2)
    # An API server silently drops a field whose feature it does not have.
    launcher = await stage.pod("mpi-launcher")
    assert "Always" in [each.get("restartPolicy") for each in launcher["spec"]["initContainers"]]
    budgets = await eventually(lambda: stage.list(BUDGETS), "budget")
    assert {each["spec"]["unhealthyPodEvictionPolicy"] for each in budgets} == {"AlwaysAllow"}

    await stage.add_gpu_node("gpus", ["GPU-0"])
    await stage.share("share", 0.5, memory="1Gi")
    await stage.until_share("share", phase="Running", deviceID="GPU-0")
