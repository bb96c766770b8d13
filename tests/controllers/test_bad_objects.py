"""Objects that the API server accepts and nobody should have written. Each harms only itself."""

import asyncio
import re
import sys
from contextlib import suppress

import pytest

from malleo.api.objects import API_VERSION
from malleo.kube.client import ApiError
from malleo.kube.resources import BUDGETS, ELASTIC_JOBS, PODS, QUEUES, SERVICES, SHARE_PODS
from tests.api_server import condition, eventually
from tests.controllers.chaos.proxy import proxied
from tests.controllers.odd.oddities import nested
from tests.controllers.process import Operator
from tests.controllers.stage import HELD, container, role
from tests.controllers.test_queues import add_queue

FAULTS = """
from malleo.controllers.kinds.elasticjob.adapter import ElasticJobAdapter
from malleo.controllers.translate import nodes, pods, policies
from malleo.scheduling.placement.placer import Placer

def spoil(owner, name, is_cursed):
    honest = getattr(owner, name)
    def spoiled(*given, **named):
        return 1 / 0 if is_cursed(*given) else honest(*given, **named)
    setattr(owner, name, spoiled)

def is_named_cursed(obj, *_):
    return obj["metadata"].get("name") == "cursed"

for module, name in ((pods, "pod_info"), (nodes, "node"), (policies, "queue")):
    spoil(module, name, is_named_cursed)
spoil(ElasticJobAdapter, "update", lambda _, obj: obj["spec"]["backoffLimit"] == 101)
spoil(ElasticJobAdapter, "start", lambda adapter, *_: adapter.spec.backoff_limit == 102)
spoil(Placer, "place", lambda _, workload, *rest: workload.spec.estimate == 103)
from malleo.cli.main import app; app()
"""


async def restart(operator, *edits):
    operator.stop()
    for edit in edits:
        await edit
    await operator.ensure_running()


def uids(pods):
    return {name: pod["metadata"]["uid"] for name, pod in pods.items()}


@pytest.mark.parametrize(
    ("worker", "reason", "words"),
    [
        (role("9" * 400), "NeverFits", "lacks cpu"),
        (role(deep=nested(1100)), "InvalidTemplate", 'unknown field "spec.deep"'),
        (role(deep=nested(240)), "InvalidTemplate", 'unknown field "spec.deep"'),
        (
            role(tolerations=[{"key": f"k{n}"} for n in range(2000)]),
            "InvalidTemplate",
            "limit is 1000",
        ),
    ],
    ids=["huge", "deep", "nearly too deep", "long"],
)
async def test_an_outsize_template_is_refused_by_name(stage, worker, reason, words):
    await stage.add_node()
    await stage.submit("bad", worker=worker, priorityClassName="high")
    await stage.until_waiting("bad", reason, words)
    await stage.submit("good", 4)
    await stage.until_running("good", 4)


def allocated_cpu(operator):
    return float(re.search(r'malleo_allocated{resource="cpu"} (.+)', operator.get("/metrics"))[1])


@pytest.mark.slow
async def test_outsize_pods_are_counted_from_a_watch_and_from_a_list(stage, operator):
    await stage.add_node("a")
    await stage.add_node("b")
    await stage.add(
        "Pod", "wordy", {"nodeName": "a", "containers": [container(args=["<" * 900_000])]}
    )
    await stage.add("Pod", "greedy", {"nodeName": "b", "containers": [container(cpu="9" * 400)]})
    await stage.submit("deep", worker=role(deep=nested(1100)))
    # Pods and jobs come through separate watches, and these pods take long to arrive.
    await eventually(lambda: allocated_cpu(operator) > 8, "both pods in the operator's account")
    await stage.submit("job", 1, 8)
    await stage.until_running("job", 3)
    await restart(operator)
    await stage.submit("more", worker=role(4))
    await stage.until_waiting("more", "InsufficientResources", "0 fit: 2 nodes lack cpu")


@pytest.mark.slow
async def test_a_job_whose_status_does_not_fit_is_set_aside_and_holds_no_room(stage, operator):
    await stage.add_node()
    size, step = 2**20, 2**19
    while step > 64:  # finds the largest job that etcd takes
        spec = {"worker": role(containers=[container(args=["a" * (size + step)])]), "suspend": True}
        with suppress(ApiError):
            await stage.submit("probe", **spec, queue="none")
            size += step
            await stage.delete(ELASTIC_JOBS, "probe")
        step //= 2
    await stage.submit("large", 4, worker=role(containers=[container(args=["a" * size])]))
    await eventually(lambda: 'objects{kind="ElasticJob"} 1' in operator.get("/metrics"), "metric")
    await stage.submit("good", 4)
    await stage.until_running("good", 4)
    await stage.until_event("large", "SetAside", "its status is refused")
    operator.stop()
    operator.new_log()


@pytest.mark.parametrize(("kind", "name"), [("Service", "job"), ("Pod", "job-worker-1")])
async def test_a_job_whose_name_is_taken_says_so_before_it_takes_room(stage, kind, name):
    await stage.add_node()
    await stage.submit("victim", 4, preemptible=True, priorityClassName="low")
    await stage.until_running("victim", 4)
    spec = (
        {"ports": [{"port": 80}]}
        if kind == "Service"
        else role(schedulerName="other")["template"]["spec"]
    )
    await stage.add(kind, name, spec)
    await stage.submit("job", 2, priorityClassName="high")
    await stage.until_waiting("job", "InvalidTemplate", f"the {kind} {name} exists")
    assert "restarts" not in (await stage.until("victim", phase="Running", run=0))["status"]
    await stage.delete(SERVICES if kind == "Service" else PODS, name)
    await stage.until_running("job", 2)


async def test_a_share_pod_whose_name_is_taken_says_so_before_it_takes_room(stage):
    await stage.add_gpu_node("a", ["GPU-a"])
    await stage.share("victim", 1, {"preemptible": True})
    victim = await stage.until_share("victim", phase="Running")
    await stage.add("Pod", "share", role(schedulerName="other")["template"]["spec"])
    await stage.share("share", 1, {"priorityClassName": "high"})
    await stage.until_waiting("share", "InvalidTemplate", "another pod has its name", SHARE_PODS)
    await stage.until_share("victim", phase="Running", podUID=victim["status"]["podUID"])
    await stage.delete(PODS, "share")
    await stage.until_share("share", phase="Running")


@pytest.mark.slow
async def test_a_job_whose_service_is_refused_takes_room_only_once(stage):
    await stage.add_node()
    await stage.submit("victim", 4, preemptible=True, priorityClassName="low")
    await stage.until_running("victim", 4)
    await stage.add_quota(services="1")
    await stage.submit("job", 2, priorityClassName="high")
    await stage.until(
        "job", lambda job: "exceeded quota" in condition(job, "Admitted")["message"], run=1
    )
    await stage.until("victim", phase="Running", run=1)

    async def tried_again():
        return "asked for again" not in condition(await stage.job("job"), "Admitted")["message"]

    await eventually(tried_again, "second try")
    await stage.until("victim", phase="Running", restarts={"Preemption": 1})


async def test_spoiled_statuses_disturb_no_pod(stage, operator):
    year_0 = {"type": "Admitted", "status": "True", "reason": "A", "message": ""}
    year_0["lastTransitionTime"] = "0000-01-01T00:00:00Z"
    spoiled = {
        "lacking": {"targetReplicas": None},
        "negative": {"targetReplicas": -1, "firmReplicas": -1},
        "huge": {"targetReplicas": 2**62, "setbacks": 2**63 - 1},
        "midway": {"phase": "Rescaling"},
        "suspect": {"inquestTime": "2020-01-01T00:00:00Z"},
        "ancient": {"conditions": [year_0], "settledTime": "9999-12-31T23:59:59Z"},
    }
    await stage.add_node(cpus=18)
    await add_queue(stage, "team")
    before = {}
    for name in spoiled:
        await stage.submit(name, 2, queue="team")
        await stage.until_running(name, 2)
        before[name] = uids(await stage.pods(name))
    patch = stage.kube.patch
    await restart(
        operator,
        patch(QUEUES, None, "team", {"status": {"conditions": [year_0], "admitted": 0}}, "status"),
        *(patch(ELASTIC_JOBS, stage.name, n, {"status": s}, "status") for n, s in spoiled.items()),
    )
    await stage.until("team", kind=QUEUES, admitted=len(spoiled))
    for name in spoiled:
        await stage.edit(name, maxReplicas=3)
        await stage.until_running(name, 3)
        assert before[name].items() < uids(await stage.pods(name)).items()


async def test_a_pod_that_poses_as_a_worker_costs_the_job_nothing(stage):
    await stage.add_node(cpus=8)
    await stage.submit("job", 2)
    await stage.until_running("job", 2)
    before = await stage.pods("job")
    meta = {
        key: before["job-worker-1"]["metadata"][key] for key in ("ownerReferences", "annotations")
    }
    for name, owner in (("copy-1", "job"), ("job-worker-01", "job"), ("x-worker-1", "x")):
        meta["ownerReferences"][0]["name"] = owner
        pod = role(1, {**meta, "name": name}, nodeName="a")["template"]
        await stage.create({"apiVersion": "v1", "kind": "Pod", **pod})
    meta["ownerReferences"][0]["name"] = "job"
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "spec": {"maxUnavailable": 1},
    }
    await stage.create({**budget, "metadata": {**meta, "name": "theirs"}})
    await stage.exit("copy-1", 1)
    await stage.edit("job", maxReplicas=3)
    job = await stage.until("job", phase="Running", replicas=3, failures=0)
    assert "restarts" not in job["status"] and await stage.list(BUDGETS)
    assert uids(before).items() < uids(await stage.pods("job")).items()


async def test_a_pod_that_poses_as_a_share_pods_takes_nothing_from_it(stage):
    await stage.add_gpu_node("a", ["GPU-a"], cpus=1)
    await stage.submit("first", worker=role(metadata=HELD))
    await stage.until_pod("first-worker-0")
    await stage.share("share", 0.5)
    await stage.until_waiting("share", "InsufficientResources", kind=SHARE_PODS)
    uid = (await stage.kube.get(SHARE_PODS, stage.name, "share"))["metadata"]["uid"]
    owner = {"apiVersion": API_VERSION, "kind": "SharePod", "name": "copy", "uid": uid}
    metadata = {
        "name": "copy",
        "ownerReferences": [{**owner, "controller": True}],
        "finalizers": ["example.com/linger"],
    }
    await stage.create(
        {"apiVersion": "v1", "kind": "Pod", **role(0, metadata, nodeName="a")["template"]}
    )
    await stage.delete(ELASTIC_JOBS, "first")
    await stage.until_share("share", phase="Running")


@pytest.mark.slow
class TestWithAnOperatorOfItsOwn:
    @pytest.fixture
    def operator(self, shared_operator):
        shared_operator.stop()

    @pytest.fixture
    async def behind_proxy(self, stage, operator_kubeconfig):
        async with proxied(operator_kubeconfig) as (proxy, kubeconfig):
            own = Operator(kubeconfig)
            own.start()
            yield proxy, own
            await asyncio.to_thread(own.stop)

    async def test_a_dry_run_that_failed_once_is_tried_again(self, stage, behind_proxy):
        await stage.add_node()
        proxy, own = behind_proxy
        await stage.submit("job", 4, preemptible=True, priorityClassName="low")
        await stage.until_running("job", 4)
        await asyncio.to_thread(own.stop)
        proxy.failing = lambda request: "dryRun" in request.query and not proxy.injected[500]
        own.start()
        await eventually(lambda: proxy.injected[500], "dry run")
        await stage.submit("urgent", 4, priorityClassName="high")
        await stage.until_running("urgent", 4)
        await stage.delete(ELASTIC_JOBS, "urgent")
        await stage.until("job", phase="Running", run=1)

    async def test_a_job_that_is_deleted_between_two_lists_is_forgotten(self, stage, behind_proxy):
        await stage.add_node()
        proxy, own = behind_proxy
        await stage.submit("victim", 4, preemptible=True, priorityClassName="low")
        await stage.until_running("victim", 4)
        await stage.submit("job", 8, priorityClassName="high")
        await stage.until_waiting("job", "NeverFits")
        proxy.spoil_watches("expired")  # in place of the next event
        await stage.delete(ELASTIC_JOBS, "job")

        async def forgotten():
            return '{phase="Pending"} 0' in await asyncio.to_thread(own.get, "/metrics")

        await eventually(forgotten, "end of the job")
        await stage.add_node("b")
        await stage.submit("next", 4)
        await stage.until_running("next", 4)
        await stage.until("victim", phase="Running", run=0)

    async def test_an_error_at_any_step_sets_one_object_aside(self, stage, operator_kubeconfig):
        faulty = Operator(operator_kubeconfig)
        faulty.start(program=[sys.executable, "-c", FAULTS])
        cursed = {
            "unread": {"backoffLimit": 101},
            "unreconciled": {"backoffLimit": 102},
            "unplanned": {"expectedRuntimeSeconds": 103},
        }

        async def set_aside(**counts):
            def seen():
                lines = re.findall(
                    r'set_aside_objects{kind="(\w+)"} ([1-9]\d*)', faulty.get("/metrics")
                )
                return {kind: int(number) for kind, number in lines}

            await eventually(lambda: seen() == counts, lambda: f"{counts} but {seen()}")

        try:
            for name in ("a", "b", "cursed"):
                await stage.add_node(name)
            await stage.add("Pod", "cursed", {"nodeName": "b", "containers": [container()]})
            queue = {"apiVersion": API_VERSION, "kind": "Queue", "metadata": {"name": "cursed"}}
            await stage.kube.create(QUEUES, queue)
            for name, spec in cursed.items():
                await stage.submit(name, **spec, priorityClassName="high")
            await set_aside(ElasticJob=3, Node=1, Pod=1, Queue=1)
            for kind, name in [(QUEUES, "cursed"), *((ELASTIC_JOBS, name) for name in cursed)]:

                async def marked(kind=kind, name=name):
                    obj = await stage.kube.get(kind, None if kind is QUEUES else stage.name, name)
                    return "ZeroDivisionError" in condition(obj, "SetAside").get("message", "")

                await eventually(marked, f"condition of {name}")
            await stage.submit("good", 1, 12)
            await stage.until_running("good", 4)
            assert set(await stage.nodes_of("good")) == {"a"}

            await stage.delete(PODS, "cursed")
            for name in cursed:
                await stage.edit(name, backoffLimit=1, expectedRuntimeSeconds=1)
                assert not condition(await stage.until_running(name, 1), "SetAside")
            await set_aside(Node=1, Queue=1)
        finally:
            faulty.stop()
