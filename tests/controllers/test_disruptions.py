"""Nodes that go, and rescales that go wrong. Launchers' sidecars are stand-ins here."""

import pytest

from malleo.kube.resources import BUDGETS, ELASTIC_JOBS, NODES, PODS
from tests.api_server import condition, eventually
from tests.controllers.sidecar import sidecars_of
from tests.controllers.stage import role

FLAGS = "--node-loss-seconds=1", "--drain-hold-seconds=4"
LAUNCHER = role(0, containers=[{"name": "main", "image": "app", "command": ["mpirun"]}])
RIGID = {"runtime": "MPI", "launcher": LAUNCHER, "backoffLimit": 0}
SAVING = {**RIGID, "mpi": {"checkpoint": {}}, "rescaleGapSeconds": 3600}
GOING = [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]


@pytest.fixture
async def operator(shared_operator):
    await shared_operator.ensure_running(*FLAGS)
    yield shared_operator
    assert "Traceback" not in (log := shared_operator.new_log()), log


@pytest.fixture
async def sidecars(stage):
    """On the nodes a and b, with room for two workers and a launcher each."""
    for name in "ab":
        await stage.add_node(name, 2.5)
    async with sidecars_of(stage) as sidecars:
        yield sidecars


async def begin_eviction(stage, name):
    """The pod is as in its grace period, which the stand-in kubelet would cut short."""
    mark = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
    await stage.report(name, conditions=[{**mark, "lastTransitionTime": "2100-01-01T00:00:00Z"}])


async def test_an_evicted_worker_stays_until_the_application_has_left_it(stage, sidecars):
    await stage.submit("job", 2, 4, **SAVING)
    await stage.until_running("job", 4)
    sidecars.answers.clear()
    await begin_eviction(stage, "job-worker-3")
    await stage.until("job", phase="Rescaling", targetReplicas=3)
    assert "deletionTimestamp" not in (await stage.pod("job-worker-3"))["metadata"]
    await stage.delete(PODS, "job-worker-3", gracePeriodSeconds=0)  # it has been left, and ends
    await stage.until("job", lambda job: "waiting for" in str(condition(job, "Rescaling")), run=0)
    sidecars.answers.set()
    job = await stage.until(
        "job", lambda job: len(job["status"]["rescales"]) == 2, replicas=4, run=0
    )
    assert [each["cause"] for each in job["status"]["rescales"]] == ["Evacuate", "FreeRoom"]


async def test_a_termination_taint_moves_a_job_that_tolerates_it_ahead_of_new_work(stage, sidecars):
    worker = role(tolerations=[{"operator": "Exists"}])
    await stage.submit("job", 2, 4, **SAVING, worker=worker)
    await stage.until_running("job", 4)
    await stage.submit("waiting", 2, priorityClassName="low")
    await stage.until_waiting("waiting", "InsufficientResources")
    await stage.set_node("a", taints=GOING)
    job = await stage.until("job", phase="Running", replicas=2, run=1, failures=0)
    assert job["status"]["restarts"] == {"Evacuation": 1}
    assert job["status"]["rescales"][-1]["toReplicas"] == 0
    assert await stage.nodes_of("job") == ["b"] * 3


async def test_n1_cordons_alone_move_a_job_only_to_spare_room(stage, sidecars):
    await stage.submit("job", 4, **SAVING)
    await stage.until_running("job", 4)
    for name in "ab":
        await stage.set_node(name, unschedulable=True)
    await stage.until("job", lambda job: "drainTime" in job["status"], phase="Running", run=0)
    await stage.add_node("new", 4.5)
    await stage.until("job", phase="Running", run=1)
    assert await stage.nodes_of("job") == ["new"] * 5


async def test_a_job_that_cannot_save_holds_a_drain_up_to_the_limit(stage, sidecars):
    await stage.submit("job", 2, **RIGID)
    await stage.until_running("job", 2)

    async def guarded():
        return any(each["status"].get("currentHealthy") == 3 for each in await stage.list(BUDGETS))

    await eventually(guarded, "budget")
    assert "disruption budget" in await stage.refusal(stage.evict("job-worker-0"))
    await stage.set_node("a", unschedulable=True)
    await stage.until("job", lambda job: "cannot save" in str(condition(job, "BlockingDrain")))
    await stage.until_empty(BUDGETS)
    assert condition(await stage.job("job"), "BlockingDrain")["reason"] == "LimitReached"
    await stage.evict("job-worker-0")
    await stage.until("job", phase="Running", run=1, failures=0)
    await eventually(guarded, "budget for the new run")


async def test_n2_a_worker_that_a_shutdown_stops_with_code_0_has_not_succeeded(stage):
    await stage.add_node()
    await stage.submit("job", 1)
    old = await stage.until_pod("job-worker-0")
    await stage.until_running("job", 1)
    mark = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
    ended = {"terminated": {"exitCode": 0}}
    await stage.report_main("job-worker-0", ended, phase="Succeeded", conditions=[mark])
    await stage.until_pod("job-worker-0", other_than=old)
    await stage.until("job", phase="Running", replicas=1, failures=0, restarts={"PodLoss": 1})


@pytest.mark.parametrize("dead", "ab")
async def test_n3_a_dead_nodes_pods_never_end_and_the_job_restarts_elsewhere(stage, sidecars, dead):
    await stage.submit("job", 2, 4, **SAVING)
    await stage.until_running("job", 4)
    await stage.set_alive(dead, False)
    await stage.until("job", phase="Running", replicas=2, failures=0, restarts={"NodeLoss": 1})
    assert dead not in await stage.nodes_of("job")


async def test_a_failure_that_a_nodes_death_explains_later_spends_no_retry(stage, sidecars):
    await stage.submit("job", 2, 4, **SAVING)
    await stage.until_running("job", 4)
    unserved = {"metadata": {"labels": {"sandbox.malleo.dev/simulated": None}}}
    await stage.kube.patch(NODES, None, "b", unserved)
    await stage.exit("job-launcher", 1)
    await stage.until("job", lambda job: "inquestTime" in job["status"], replicas=0)
    await stage.set_alive("b", False)
    await stage.until("job", phase="Running", replicas=2, failures=0, restarts={"NodeLoss": 1})


async def test_n4_a_job_that_is_disrupted_again_and_again_fails_at_its_limit(stage, sidecars):
    await stage.submit("job", 2, **RIGID, restartLimit=2)
    for run in range(3):
        await stage.until("job", phase="Running", run=run)
        await stage.delete(PODS, "job-worker-1", gracePeriodSeconds=0)
    failed = condition(await stage.until("job", phase="Failed"), "Failed")
    assert failed["reason"] == "RestartLimitExceeded" and "PodLoss 2" in failed["message"]


async def test_a_plain_job_replaces_what_a_dead_node_held_or_does_without(stage, sidecars):
    await stage.submit("job", 2, 4)
    await stage.until_running("job", 4)
    first = await stage.pod("job-worker-0")
    await stage.set_alive("b", False)
    await stage.until_running("job", 2)
    await stage.add_node("c", 2)
    await stage.until_running("job", 4)
    assert (await stage.pod("job-worker-0"))["metadata"]["uid"] == first["metadata"]["uid"]


async def test_a_plain_job_can_ask_to_restart_with_worker_0(stage):
    await stage.add_node()
    await stage.submit("job", 2, plain={"restartOnLeaderLoss": True})
    for name, run in (("job-worker-1", 0), ("job-worker-0", 1)):
        await stage.until_running("job", 2)
        old = await stage.pod(name)
        await stage.evict(name)
        await stage.until_pod(name, other_than=old)
        await stage.until("job", phase="Running", replicas=2, run=run, failures=0)


@pytest.mark.parametrize("then", ["answers late", "crashes", "ends"])
async def test_a_shrink_that_goes_wrong_removes_no_worker_and_strands_nobody(stage, sidecars, then):
    spec = {**SAVING, "rescaleGapSeconds": 0, "rescaleTimeoutSeconds": 1, "backoffLimit": 1}
    await stage.submit("job", 2, 4, **spec)
    await stage.until_running("job", 4)
    sidecars.answers.clear()
    await stage.submit("urgent", 2, priorityClassName="high")
    await stage.until("job", lambda job: "called off" in str(condition(job, "Rescaling")))
    await stage.until_waiting("urgent", "InsufficientResources")
    assert not any("deletionTimestamp" in p["metadata"] for p in (await stage.pods("job")).values())
    if then == "answers late":
        sidecars.answers.set()
        await stage.until_running("job", 4)
        await stage.add_node("c", 2)
    else:
        await stage.exit("job-launcher", int(then == "crashes"))
        await stage.until(
            "job", **({"failures": 1} if then == "crashes" else {"phase": "Succeeded"})
        )
    await stage.until_running("urgent", 2)


async def test_a_former_leaders_last_writes_are_repaired(stage):
    await stage.add_node(cpus=2)
    await stage.submit("job", 2)
    await stage.until_running("job", 2)
    await stage.kube.patch(
        ELASTIC_JOBS, stage.name, "job", {"status": {"phase": "Pending"}}, "status"
    )
    await stage.until_running("job", 2)
    await stage.member("late", "gone", {"schedulerName": "malleo", "nodeName": "a"})
    await stage.gang("gone", 1, {"schedulerName": "malleo"})
    await stage.until_empty(PODS, fieldSelector="metadata.name=late")
    assert len(await stage.pods("job")) == 2


async def test_a_refused_rescale_is_called_off_at_once_and_not_tried_again(
    stage, sidecars, operator
):
    await stage.submit("job", 2, 4, **{**SAVING, "rescaleGapSeconds": 0})
    await stage.until_running("job", 4)
    sidecars.refusals[2] = "the balancer is wrong"
    await stage.submit("urgent", 2, priorityClassName="high")
    job = await stage.until("job", lambda job: job["status"]["rescales"], phase="Running")
    assert "the balancer is wrong" in condition(job, "Rescalable")["message"]
    operator.stop()
    await operator.ensure_running(*FLAGS)
    await stage.submit("next", 1, priorityClassName="high")
    assert "gap" not in await stage.until_waiting("next", "InsufficientResources")
    job = await stage.until("job", phase="Running", replicas=4, run=0)
    assert len(job["status"]["rescales"]) == 1


@pytest.mark.parametrize("why", ["shrink", "suspension"])
async def test_a_stop_that_saved_nothing_is_a_warning_and_the_last_one(stage, sidecars, why):
    await stage.submit("job", 2, 4, **{**SAVING, "rescaleGapSeconds": 0})
    await stage.until_running("job", 4)
    sidecars.unsaved = "mpirun exited with code 1"
    if why == "shrink":
        await stage.edit("job", maxReplicas=2)
        await stage.until_running("job", 2)
    else:
        await stage.edit("job", suspend=True)
        await stage.until("job", phase="Suspended")

    async def warning():
        return dict(await stage.events("job")).get("SaveFailed")

    assert "mpirun exited with code 1" in await eventually(warning, "warning")
    await stage.edit("job", maxReplicas=4, suspend=False)
    await stage.until_running("job", 2 if why == "shrink" else 4)
    await stage.edit("job", suspend=True)
    (only,) = (await stage.until("job", phase="Suspended"))["status"]["rescales"]
    assert only["saved"] is False and "Rescaled" not in dict(await stage.events("job"))
