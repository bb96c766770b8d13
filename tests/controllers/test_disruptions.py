"""Nodes that go, and rescales that go wrong. Launchers' sidecars are stand-ins here."""

import pytest

from malleo.kube.resources import BUDGETS, ELASTIC_JOBS, NODES, PODS
from tests.api_server import condition, eventually
from tests.controllers.sidecar import sidecars_of
from tests.controllers.stage import HELD, role
from tests.controllers.test_queues import add_queue

FLAGS = "--node-loss-seconds=1", "--drain-hold-seconds=4", "--reclaim-grace-seconds=3"
LAUNCHER = role(0, containers=[{"name": "main", "image": "app", "command": ["mpirun"]}])
RIGID = {"runtime": "MPI", "launcher": LAUNCHER, "backoffLimit": 0}
SAVING = {**RIGID, "mpi": {"checkpoint": {}}, "rescaleGapSeconds": 3600}
GOING = [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]
CLOUDS_TAINTS = (
    "cloud.google.com/impending-node-termination",
    "aws-node-termination-handler/asg-lifecycle-termination",
    "aws-node-termination-handler/scheduled-maintenance",
)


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


async def preempt_as_in_1_29(stage, name):
    """kube-scheduler 1.29.4 leaves nothing of the status but its own condition."""
    mark = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    status = {
        "phase": "Pending",
        "conditions": [{**mark, "lastTransitionTime": "2100-01-01T00:00:00Z"}],
    }
    await stage.kube.patch(
        PODS, stage.name, name, [{"op": "add", "path": "/status", "value": status}], "status"
    )


@pytest.mark.parametrize("disrupt", [begin_eviction, preempt_as_in_1_29])
async def test_an_evicted_worker_stays_until_the_application_has_left_it(stage, sidecars, disrupt):
    await stage.submit("job", 2, 4, **SAVING)
    await stage.until_running("job", 4)
    sidecars.answers.clear()
    await disrupt(stage, "job-worker-3")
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

    async def only_b_is_kept():
        pods = (await stage.pods("job")).values()
        kept = ("karpenter.sh/do-not-disrupt" in pod["metadata"]["annotations"] for pod in pods)
        return list(kept) == [pod["spec"]["nodeName"] == "b" for pod in pods]

    await eventually(only_b_is_kept, "end of the annotation for Karpenter")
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


async def test_while_most_nodes_are_not_ready_no_pod_is_given_up(stage, sidecars, operator):
    await stage.submit("job", 2, 4, **SAVING)
    await stage.until_running("job", 4)
    before = await stage.pods("job")
    for name in "cde":
        await stage.add_node(name, 0.5)
    for name in "cdab":
        await stage.set_alive(name, False)
    await eventually(lambda: "malleo_node_outage 1" in operator.get("/metrics"), "outage")
    # A deadline is the one clock of the operator's that a test can watch.
    await stage.submit("clock", worker=role(0.5), activeDeadlineSeconds=4)
    await stage.until("clock", phase="Failed")
    assert await stage.pods("job") == before
    for name in "ac":
        await stage.set_alive(name, True)
    await stage.until("job", phase="Running", replicas=2, restarts={"NodeLoss": 1})
    assert "malleo_node_outage 0" in operator.get("/metrics")


@pytest.mark.slow
async def test_a_throttled_pull_is_waited_out_and_a_missing_image_is_not(stage):
    await stage.add_node()
    for name, message in (("throttled", "pull QPS exceeded"), ("missing", "app: not found")):
        await stage.submit(name, worker=role(metadata=HELD))
        await stage.until_pod(pod := f"{name}-worker-0")
        await stage.report_main(pod, {"waiting": {"reason": "ErrImagePull", "message": message}})
        await stage.until(
            name, lambda job: "ErrImagePull" in condition(job, "Running").get("message", "")
        )
        await stage.report_main(pod, {"waiting": {"reason": "ImagePullBackOff"}})
    await stage.until_waiting("missing", "InvalidTemplate", "its room is given back")
    await stage.start("throttled-worker-0")
    await stage.until("throttled", phase="Running", run=0)


@pytest.mark.parametrize("taint", CLOUDS_TAINTS)
async def test_a_job_leaves_a_node_that_its_cloud_is_about_to_stop(stage, taint):
    await stage.add_node("a")
    await stage.submit("job")
    await stage.until_running("job", 1)
    await stage.add_node("b")
    await stage.set_node("a", taints=[{"key": taint, "effect": "NoSchedule"}])
    await stage.until("job", phase="Running", replicas=1, restarts={"Evacuation": 1})


@pytest.mark.parametrize("goes", ["when it is evicted", "by itself"])
@pytest.mark.slow
async def test_a_guarantee_waits_only_so_long_for_a_borrower_and_what_fits_starts_now(stage, goes):
    await stage.add_node(cpus=8)
    await add_queue(stage, "owner", guarantee={"cpu": 4})
    slow = role(6, terminationGracePeriodSeconds=86400)
    async with sidecars_of(stage) as sidecars:
        await stage.submit(
            "borrower", **SAVING, worker=slow, preemptible=True, rescaleTimeoutSeconds=86400
        )
        await stage.until_running("borrower", 1)
        sidecars.answers.clear()
        served = {"sandbox.malleo.dev/simulated": None}  # so its pods ignore SIGTERM
        await stage.kube.patch(NODES, None, "a", {"metadata": {"labels": served}})
        if goes == "by itself":
            await stage.delete(ELASTIC_JOBS, "borrower")
        await stage.submit("job", queue="owner", worker=role(4))
        await stage.until_waiting("job", "WaitingForRoom")
        await stage.submit("small")
        await stage.until_pod("small-worker-0")

        async def cut_short():
            return "GraceCutShort" in dict(await stage.events("borrower-worker-0"))

        await eventually(cut_short, "end of the grace period")
        assert (await stage.pod("borrower-worker-0"))["metadata"]["deletionGracePeriodSeconds"] == 1
        assert not await stage.pods("job")
        await stage.set_alive("a", True)
        await stage.until_running("job", 1)


@pytest.mark.slow
async def test_a_long_grace_period_is_honoured_where_no_guarantee_waits(stage):
    await stage.add_node()
    await add_queue(stage, "owner", guarantee={"cpu": 4})
    slow = role(3, terminationGracePeriodSeconds=86400)
    await stage.submit("slow", worker=slow, preemptible=True)
    await stage.until_running("slow", 1)
    served = {"sandbox.malleo.dev/simulated": None}
    await stage.kube.patch(NODES, None, "a", {"metadata": {"labels": served}})
    await stage.submit("urgent", worker=role(3), priorityClassName="high")
    await stage.until_waiting("urgent", "WaitingForRoom")
    await stage.submit("clock", activeDeadlineSeconds=6)
    await stage.until("clock", phase="Failed")
    assert (await stage.pod("slow-worker-0"))["metadata"]["deletionGracePeriodSeconds"] == 86400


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
