"""An urgent job is submitted right after a node is added behind thousands of waiting jobs.

The cluster is lived in: it has many Queues and templates, some jobs have anti-affinity or a
topology, and others' pods come and go. The node outdates the numbers in every waiter's pending
reason, so more urgent jobs follow for as long as the operator may be rewriting those reasons.
"""

import asyncio
import time
from collections.abc import Callable
from itertools import count

from benchmarks.cluster.race import Tally
from benchmarks.cluster.rig import Rig, for_each, spread, timed
from benchmarks.verdicts import Verdicts
from malleo.api.objects import JOB_NAME_LABEL, Json
from malleo.kube.resources import ELASTIC_JOBS, PODS, PRIORITY_CLASSES
from malleo.kube.watch import Watch
from tests.api_server import condition, eventually, priority_class
from tests.controllers.process import Operator
from tests.controllers.stage import Stage, container, role

NODES, CPUS, QUEUES, TEMPLATES, WAITERS = 200, 32, 200, 500, 5000
URGENT_JOBS, URGENT_SIZE, SECONDS_APART = 10, 8, 2
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def waiter(number: int) -> Json:
    """It needs more than the one CPU that each node has left."""
    kind = number % TEMPLATES
    requests = {"cpu": 2 + kind % 7, "memory": f"{256 + kind}Mi"}
    labels, spec = (
        {"app": f"app-{kind}"},
        {"containers": [container(resources={"requests": requests})]},
    )
    if kind % 10 == 1:
        apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": labels}}
        spec["affinity"] = {"podAntiAffinity": {REQUIRED: [apart]}}
    terms = {
        "queue": f"team-{number % QUEUES}",
        "worker": role(metadata={"labels": labels}, **spec),
    }
    return terms | ({"topology": {"required": "rack"}} if kind % 10 == 2 else {})


async def come_and_go(stage: Stage) -> None:
    """Five of others' pods start each second, and each lasts four seconds."""
    for number in count():
        spec = {"nodeName": f"node-{number % NODES}", "containers": [container(cpu="10m")]}
        await stage.add("Pod", f"other-{number}", spec)
        if number >= 20:
            await stage.delete(PODS, f"other-{number - 20}", gracePeriodSeconds=0)
        await asyncio.sleep(0.2)


async def follow_latency(operator: Operator, note: Callable[[float], None]) -> None:
    """An answer to /healthz waits for as long as the operator's event loop is held."""

    def ask() -> float:
        began = time.monotonic()
        operator.get("/healthz")
        return time.monotonic() - began

    while True:
        note(await asyncio.to_thread(ask))
        await asyncio.sleep(0.05)


async def run(rig: Rig, verdicts: Verdicts) -> None:
    reasons: dict[str, str] = {}

    def see(job: Json) -> None:
        if job["metadata"]["name"].startswith("waiter") and (found := condition(job, "Admitted")):
            reasons[job["metadata"]["name"]] = found["message"]

    async def submit_urgent(number: int) -> float:
        job = stage.submit(
            f"urgent-{number}", URGENT_SIZE, priorityClassName="high", worker=role(0.5)
        )
        return await timed(tally.until_placed(job, URGENT_SIZE))

    stage, tally, latencies = await rig.stage(), Tally(), list[float]()
    await rig.add_nodes(NODES, CPUS, with_kubelet=True)
    await rig.add_queues(QUEUES)
    await rig.kube.create(PRIORITY_CLASSES, priority_class("high", 100))
    urgent = f"{JOB_NAME_LABEL} in ({','.join(f'urgent-{n}' for n in range(URGENT_JOBS))})"
    watches = (
        Watch(rig.kube, ELASTIC_JOBS, see, lambda job: None),
        Watch(rig.kube, PODS, tally.see, lambda pod: None, labelSelector=urgent),
    )
    async with rig.operator() as operator, asyncio.TaskGroup() as group:
        tasks = [group.create_task(watch.run()) for watch in watches]
        for number in range(NODES):
            await stage.submit(
                f"resident-{number}", worker=role(CPUS - 1), queue=f"team-{number % QUEUES}"
            )
        await stage.until_running(f"resident-{NODES - 1}", 1)
        await for_each(
            range(WAITERS), lambda n: stage.submit(f"waiter-{n}", 2 + n % 3, **waiter(n))
        )
        await eventually(
            lambda: len(reasons) == WAITERS, lambda: f"reason for all: {len(reasons)}", 600
        )
        tasks += map(
            group.create_task, (come_and_go(stage), follow_latency(operator, latencies.append))
        )
        await asyncio.sleep(10)

        before, times = dict(reasons), []
        await stage.add_node("new", CPUS, {"rack": "rack-0"})
        for number in range(URGENT_JOBS):
            times.append(await submit_urgent(number))
            await asyncio.sleep(SECONDS_APART)
        for task in tasks:
            task.cancel()
    rewritten = sum(reasons[name] != message for name, message in before.items())
    print(f"      Waiters that were rewritten meanwhile: {rewritten:,} of {WAITERS:,}")
    print(f"      The slowest answer to /healthz meanwhile, ms: {1000 * max(latencies):.0f}")
    verdicts.at_most(
        f"An urgent job behind {WAITERS:,} waiters and a new node, seconds", times[0], 2, ".2f"
    )
    verdicts.at_most(
        f"The slowest of {URGENT_JOBS} in a row: {spread(times, '.2f')}", max(times), 2, ".2f"
    )
