"""The program ring.py on Spark, Dask and Ray: how each is started, and what each has recorded.

Each `run_on_…` gives a `Ring`, and removes on exit whatever would make new pods.
"""

import asyncio
import json
import re
import secrets
from collections.abc import Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from malleo.kube.resources import PODS
from tests.api_server import EXAMPLES, eventually, manifests

STOP_FILE = "/tmp/stop"
ARGUMENTS = "--steps=1000", "--pause=0.5", f"--stop-file={STOP_FILE}"


@dataclass
class Ring:
    cells: int
    head: str
    worker_selector: str
    # What was computed, and the address of the pod that did it, for each time that a task finished.
    finished_tasks: Callable[[], Awaitable[list[tuple[str, str]]]]
    lines: list[str] = field(default_factory=list)

    @asynccontextmanager
    async def following(self, process):
        async def read():
            async for line in process.stdout:
                self.lines.append(line.decode())

        reader = asyncio.create_task(read())
        try:
            yield self
        finally:
            if process.returncode is None:
                process.kill()
            await reader
            await process.wait()
            print("".join(self.lines)[-5000:])

    def find(self, pattern):
        return re.findall(pattern, "".join(self.lines), re.MULTILINE)

    def steps(self):
        """The pods that each step has used."""
        return [set(hosts.split(",")) for hosts in self.find(r"^step=\d+ hosts=(\S+)")]


async def until_ready(site, selector):
    async def probe():
        for pod in await site.list(PODS, labelSelector=selector):
            if any(each["ready"] for each in pod["status"].get("containerStatuses", ())):
                return pod["metadata"]["name"]
        return None

    return await eventually(probe, f"ready pod with {selector}", site.patience)


async def start_reader(site, image):
    """A pod from which to read the image's files, and the volume `scratch`."""
    main = {
        "name": "main",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sleep", "infinity"],
        "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
    }
    volume = {"name": "scratch", "persistentVolumeClaim": {"claimName": "scratch"}}
    metadata = {"name": "reader", "labels": {"app": "reader"}}
    spec = {"containers": [main], "volumes": [volume]}
    await site.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    return await until_ready(site, "app=reader")


async def evaluate(site, pod, script):
    """Runs a Python script in a pod, and returns the JSON that it prints after `answer=`."""
    output = await site.kubectl("exec", pod, "--", "python3", "-c", script)
    return json.loads(re.search(r"^answer=(.*)", output, re.MULTILINE)[1])


def spark_tasks(event_log):
    """A stage that is run again has a new ID, so its last RDD names its tasks.

    A lost cached block is computed again inside another task, so each block that a task has
    stored counts as a task too. After a failed fetch, Spark starts copies of the stage's tasks that
    are still running. Such a copy repeats no finished task, and does not count.
    """
    rdds, first_ends, tasks = {}, {}, []
    for event in map(json.loads, event_log.splitlines()):
        if event["Event"] == "SparkListenerStageSubmitted":
            stage = event["Stage Info"]
            rdds[stage["Stage ID"]] = max(rdd["RDD ID"] for rdd in stage["RDD Info"])
        elif event["Event"] == "SparkListenerTaskEnd":
            if event["Task End Reason"]["Reason"] != "Success":
                continue
            task = event["Task Info"]
            blocks = [block["Block ID"] for block in event["Task Metrics"]["Updated Blocks"]]
            names = [name for name in blocks if name.startswith("rdd_")]
            names.append(f"task_{rdds[event['Stage ID']]}_{task['Partition ID']}")
            for name in names:
                if name not in first_ends or first_ends[name] <= task["Launch Time"]:
                    tasks.append((name, task["Host"]))
                first_ends.setdefault(name, task["Finish Time"])
    return tasks


@asynccontextmanager
async def run_on_spark(site):
    reader, logs = await start_reader(site, "spark"), site.file("spark")
    await site.kubectl("exec", reader, "--", "mkdir", logs)
    cpu, volume = site.resources["requests"]["cpu"], "volumes.persistentVolumeClaim.scratch"
    settings = {
        "eventLog.enabled": "true",
        "eventLog.dir": logs,
        "eventLog.compress": "false",
        "eventLog.rolling.enabled": "false",
        "taskMetrics.trackUpdatedBlockStatuses": "true",
        f"kubernetes.driver.{volume}.mount.path": "/scratch",
        f"kubernetes.driver.{volume}.options.claimName": "scratch",
    }
    for role in ("driver", "executor"):
        # Five JVMs start much sooner on a small machine without the optimizing compiler.
        settings[f"{role}.extraJavaOptions"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
        settings[f"kubernetes.{role}.request.cores"] = cpu
        settings[f"kubernetes.{role}.annotation.malleo.dev/rescale-gap-seconds"] = "1"
    *rights, job = manifests("spark/submit.yaml")
    command = job["spec"]["template"]["spec"]["containers"][0]["command"]
    command[-1:-1] = [f"--conf=spark.{name}={value}" for name, value in settings.items()]
    command += ARGUMENTS
    for manifest in (*rights, job):
        await site.create(manifest)
    driver = await until_ready(site, "spark-role=driver")

    async def finished_tasks():
        ended = "--for=jsonpath={.status.phase}=Succeeded"
        await site.kubectl("wait", f"pod/{driver}", ended, f"--timeout={site.patience}s")
        return spark_tasks(await site.kubectl("exec", reader, "--", "sh", "-c", f"cat {logs}/*"))

    ring = Ring(4, driver, "spark-role=executor", finished_tasks)
    async with ring.following(await site.spawn("logs", "--follow", driver)):
        yield ring


DASK_CHART = """
import importlib.util, json
package = importlib.util.find_spec("dask_kubernetes").submodule_search_locations[0]
print("answer=" + json.dumps(package + "/operator/deployment/helm/dask-kubernetes-operator"))
"""
DASK_TASKS = """
import json, distributed
with distributed.Client("ring-scheduler:8786") as client:
    stream = [task for task in client.get_task_stream() if task["status"] == "OK"]
host = distributed.comm.get_address_host
print("answer=" + json.dumps([(task["key"], host(task["worker"])) for task in stream]))
"""


@asynccontextmanager
async def run_on_dask(site, env, directory):
    async def helm(*arguments):
        process = await asyncio.create_subprocess_exec(
            "helm", *arguments, f"--namespace={site.name}", env=env
        )
        assert await process.wait() == 0

    reader, chart = await start_reader(site, "dask"), directory / "chart"
    await site.kubectl("cp", f"{reader}:{await evaluate(site, reader, DASK_CHART)}", chart)
    await helm("install", "dask", chart, "--set=image.name=dask,image.tag=latest", "--wait")
    try:
        await site.kubectl("create", "--dry-run=server", "-f", EXAMPLES / "dask/cluster.yaml")
        (cluster,) = manifests("dask/cluster.yaml")
        cluster["metadata"]["annotations"]["malleo.dev/rescale-gap-seconds"] = "1"
        for role in ("scheduler", "worker"):
            cluster["spec"][role]["spec"]["containers"][0]["resources"] = site.resources
        await site.create(cluster)
        head = await until_ready(site, "dask.org/component=scheduler")

        def finished_tasks():
            return evaluate(site, head, DASK_TASKS)

        assert await finished_tasks() == []  # The scheduler records from the first request on.
        ring = Ring(8, head, "dask.org/component=worker", finished_tasks)
        program = await site.spawn("exec", head, "--", "python3", "/app/ring.py", *ARGUMENTS)
        async with ring.following(program):
            yield ring
    finally:
        await site.kubectl("delete", "daskclusters", "--all")
        await helm("uninstall", "dask")


# The state API serves the same events, but only with the dashboard, which the image lacks.
RAY_TASKS = """
import json, socket, ray
from ray.core.generated.common_pb2 import FINISHED, NORMAL_TASK
here = socket.gethostbyname(socket.gethostname())
with ray.init(f"{here}:6379", _node_ip_address=here):
    hosts = {node["NodeID"]: node["NodeManagerAddress"] for node in ray.nodes()}
    attempts = ray._private.state.state._get_all_task_events()
print("answer=" + json.dumps([
    (attempt.task_id.hex(), hosts[attempt.state_updates.node_id.hex()])
    for attempt in attempts
    if attempt.task_info.type == NORMAL_TASK and FINISHED in attempt.state_updates.state_ts_ns
]))
"""


@asynccontextmanager
async def run_on_ray(site):
    token = f"--from-literal=token={secrets.token_hex()}"
    await site.kubectl("create", "secret", "generic", "ray", token)
    service, *deployments = manifests("ray/cluster.yaml")
    for deployment in deployments:
        deployment["spec"]["template"]["spec"]["containers"][0]["resources"] = site.resources
    annotations = deployments[-1]["spec"]["template"]["metadata"]["annotations"]
    annotations["malleo.dev/rescale-gap-seconds"] = "1"
    try:
        for manifest in (service, *deployments):
            await site.create(manifest)
        head = await until_ready(site, "app=ray-head")
        program = await site.spawn("exec", head, "--", "python3", "/app/ring.py", *ARGUMENTS)

        async def finished_tasks():
            assert await program.wait() == 0  # The driver sends its last events as it exits.
            return await evaluate(site, head, RAY_TASKS)

        async with Ring(8, head, "app=ray-worker", finished_tasks).following(program) as ring:
            yield ring
    finally:
        await site.kubectl("delete", "deployments", "--all")
