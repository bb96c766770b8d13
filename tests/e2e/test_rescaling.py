"""Real MPI and Charm++ programs give workers to urgent jobs and take them back."""

import shlex

import pytest

from malleo.kube.resources import ELASTIC_JOBS, NAMESPACES, PODS, SECRETS, SERVICES
from tests.api_server import condition, eventually
from tests.e2e.site import main_of, restrict, result, saves, starts


async def from_a_bash_script(site, job):
    main = main_of(job, "launcher")
    _mpirun, *program = main.pop("args")
    line = f"mpirun --allow-run-as-root -np $MALLEO_SLOTS {shlex.join(program)}"
    main["command"] = ["bash", "-c", f"echo preparing\n{line}\necho done"]
    return "preparing"


async def through_the_entrypoint(site, job):
    assert "command" not in main_of(job, "launcher")
    return "entrypoint: mpirun may run as root"


async def under_restricted(site, job):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    await site.kube.patch(NAMESPACES, None, site.name, {"metadata": {"labels": labels}})
    restrict(job)
    return "entrypoint: mpirun may run as mpiuser"


async def as_it_is(site, job):
    return "Charm++"


async def has_computed(site, times):
    """Waits until its `times`th start is behind it."""
    await site.until_output(rf"(?s)(start step=.*){{{times}}}progress step=")


@pytest.mark.parametrize(
    ("example", "arrange"),
    [
        ("heat", from_a_bash_script),
        ("heat", through_the_entrypoint),
        ("heat", under_restricted),
        pytest.param("jacobi", as_it_is, marks=pytest.mark.charm),
    ],
)
async def test_from_six_workers_to_two_to_five_with_no_step_lost(site, example, arrange):
    expected = await site.undisturbed_result(example)
    job = site.solver(example, pause_ms=30)
    sign = await arrange(site, job)
    await site.create(job)
    await site.until_running("solver", 6)
    before = await site.pods("solver")
    assert len({pod["spec"]["nodeName"] for pod in before.values()}) == 3
    await has_computed(site, 1)

    await site.create(site.urgent("four", 4, example))
    await site.until_running("four", 4)
    await site.until_running("solver", 2)
    await has_computed(site, 2)

    await site.create(site.urgent("one", 1, example))
    await site.until_waiting("one", "InsufficientResources")
    await site.delete(ELASTIC_JOBS, "four")
    await site.until_running("solver", 5)
    await has_computed(site, 3)
    after = await site.pods("solver")
    for name in ("solver-launcher", "solver-worker-0", "solver-worker-1"):
        assert after[name]["metadata"]["uid"] == before[name]["metadata"]["uid"]

    output = await site.finish(example)
    seen = starts(output)
    assert [start.processes for start in seen] == [6, 2, 5]
    for start in seen:
        assert start.hosts == [f"solver-worker-{index}" for index in range(start.processes)]
    assert [start.step for start in seen] == [0, *saves(output)]
    assert 0 < seen[1].step < seen[2].step
    assert result(output) == expected
    assert sign in output

    async def only_the_launcher_is_left():
        return set(await site.pods("solver")) == {"solver-launcher"}

    await eventually(only_the_launcher_is_left, "end of the workers")


def on_the_hosts_network(job):
    for role in ("launcher", "worker"):
        job["spec"][role]["template"]["spec"]["hostNetwork"] = True


def under_a_random_uid(job):
    """As OpenShift runs it. The image has no such account."""
    restrict(job)
    for role in ("launcher", "worker"):
        security = job["spec"][role]["template"]["spec"]["securityContext"]
        security |= {"runAsUser": 54321, "runAsGroup": 0, "fsGroup": 54321}


@pytest.mark.parametrize("arrange", [on_the_hosts_network, under_a_random_uid])
@pytest.mark.parametrize(
    "example",
    [pytest.param("heat", marks=pytest.mark.slow), pytest.param("jacobi", marks=pytest.mark.charm)],
)
async def test_a_job_runs_and_shrinks(site, example, arrange):
    job = site.solver(example, pause_ms=30, maxReplicas=3)
    arrange(job)
    await site.create(job)
    await site.until_running("solver", 3)
    await has_computed(site, 1)
    await site.edit("solver", maxReplicas=2)
    await site.until_running("solver", 2)
    await has_computed(site, 2)

    output = await site.output()
    assert [len(set(start.hosts)) for start in starts(output)] == [3, 2]
    assert [start.step for start in starts(output)] == [0, *saves(output)]


@pytest.mark.slow
async def test_two_workers_that_kube_scheduler_preempts_at_once_cost_one_shrink(site):
    await site.create(site.solver("heat", pause_ms=30, minReplicas=1))
    await site.until_running("solver", 6)
    await has_computed(site, 1)
    pods, lowest = await site.pods("solver"), {}
    for index in range(6):
        lowest.setdefault(pods[f"solver-worker-{index}"]["spec"]["nodeName"], index)
    node = max(lowest, key=lowest.get)

    spec = site.urgent("rival", 1, "heat")["spec"]["worker"]["template"]["spec"]
    spec["containers"].append({**spec["containers"][0], "name": "second"})
    spec |= {"priorityClassName": "test-urgent", "nodeSelector": {"kubernetes.io/hostname": node}}
    await site.create(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "rival"}, "spec": spec}
    )
    await site.kubectl("wait", "pod/rival", "--for=condition=Ready", "--timeout=120s")
    job = await site.until("solver", lambda job: job["status"].get("rescales"), phase="Running")
    assert job["status"]["run"] == 0
    first, *later = job["status"]["rescales"]
    assert (first["fromReplicas"], first["toReplicas"]) == (6, lowest[node])
    assert all(each["toReplicas"] > each["fromReplicas"] for each in later)
    await has_computed(site, 2)
    output = await site.output()
    assert starts(output)[1].step == saves(output)[0]


async def test_no_program_is_told_of_a_host_before_its_sshd_listens(site):
    await site.create(site.gated_solver())
    await site.until("solver", lambda job: "sshd" in condition(job, "Running").get("message", ""))
    await site.touch(site.file("sshd-0"))
    await site.until_running("solver", 1)

    await site.edit("solver", maxReplicas=2)
    await site.until("solver", lambda job: "sshd" in condition(job, "Rescaling").get("message", ""))
    assert not saves(await site.output())
    await site.touch(site.file("sshd-1"))
    await site.until("solver", phase="Running", replicas=2, run=0, failures=0)
    output = await site.until_output("processes=2")
    assert starts(output)[-1].hosts == ["solver-worker-0", "solver-worker-1"]


async def test_no_worker_goes_while_the_program_has_not_confirmed(site):
    checkpoint = {"stopFile": "/tmp/a-file-that-it-never-looks-at"}
    job = site.solver("heat", minReplicas=1, maxReplicas=2, rescaleTimeoutSeconds=2)
    job["spec"]["mpi"] = {"checkpoint": checkpoint}
    await site.create(job)
    await site.until_running("solver", 2)
    await site.until_output("MALLEO READY")
    await site.create(site.urgent("urgent", 5, "heat"))
    await site.until("solver", lambda job: "called off" in str(condition(job, "Rescaling")))
    await site.until_waiting("urgent", "InsufficientResources")
    await site.until("solver", replicas=2, targetReplicas=2)
    pods = await site.pods("solver")
    assert len(pods) == 3 and not any("deletionTimestamp" in p["metadata"] for p in pods.values())

    await site.delete(ELASTIC_JOBS, "urgent")
    await site.delete(ELASTIC_JOBS, "solver")
    await site.until_empty(PODS, SERVICES, SECRETS)


async def test_a_suspension_a_lost_worker_and_a_new_operator_leave_the_result_right(site):
    expected = await site.undisturbed_result("heat")
    await site.create(site.solver("heat", pause_ms=50, maxReplicas=2))
    await site.until_running("solver", 2)
    await site.until_output("MALLEO READY")
    follower = await site.spawn("logs", "--follow", "solver-launcher", "-c", "main")
    await site.kubectl("delete", "pods", "--all", "--namespace=malleo-system")
    await site.edit("solver", suspend=True)
    await site.until("solver", phase="Suspended")
    (saved,) = saves((await follower.communicate())[0].decode())

    await site.edit("solver", suspend=False)
    await site.until_running("solver", 2)
    assert starts(await site.until_output("start step="))[0].step == saved > 0

    await site.delete(PODS, "solver-worker-1")
    await site.until("solver", phase="Running", run=2)
    assert result(await site.finish("heat")) == expected


async def test_a_task_farm_loses_no_task_to_a_shrink(site):
    job = site.example("farm", "farm", maxReplicas=1)
    main_of(job, "worker")["command"] += ["--hurry=/tmp/hurry", "--pause-ms=1000"]
    await site.create(job)
    await site.until_running("farm", 1)
    await site.edit("farm", maxReplicas=3)
    await site.until_running("farm", 3)
    follower = await site.spawn("logs", "--follow", "farm-worker-0")
    while b"worker=2" not in (line := await follower.stdout.readline()):
        assert line
    await site.create(site.urgent("urgent", 5, "heat"))
    await site.until_running("farm", 1)
    await site.touch("/tmp/hurry", "farm-worker-0")
    await site.until("farm", phase="Succeeded")
    assert b"result tasks=1000 total=78498" in (await follower.communicate())[0]
