"""Gangs are submitted, and timed until each pod has a node. No kubelet starts them.

Every gang has a template of its own, for every contender. Malleo's gangs are spread over Queues.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial
from itertools import count
from statistics import median
from typing import Any

from benchmarks.cluster.rig import Rig, cpu_seconds, for_each, spread, timed
from benchmarks.verdicts import Verdicts
from malleo.api.objects import Json
from malleo.kube.client import ApiError
from malleo.kube.resources import ELASTIC_JOBS, POD_GROUPS, PODS, SERVICES
from malleo.kube.watch import Watch
from tests.api_server import eventually
from tests.controllers.stage import JOBS, Stage, container, role

NODES, GANGS, SIZE, LONE_SIZE = 200, 200, 10, 16
ROUNDS, LONE_GANGS, QUEUES = 5, 7, 20

Submit = Callable[[Stage, int, int], Awaitable[object]]


def template(number: int, metadata: Json | None = None, **spec: str) -> Json:
    requests = {"cpu": 1, "memory": f"{64 + number}Mi"}
    main = container(args=[f"--input=part-{number}"], resources={"requests": requests})
    return role(metadata=metadata, containers=[main], **spec)


async def bare_pods(stage: Stage, number: int, size: int) -> None:
    def pod(index: int) -> Json:
        own = template(number, {"name": f"g{number}-{index}"}, nodeName=f"node-{number % NODES}")
        return {"apiVersion": "v1", "kind": "Pod", **own["template"]}

    await asyncio.gather(*(stage.create(pod(index)) for index in range(size)))


async def indexed_job(stage: Stage, number: int, size: int, **pod: Any) -> None:
    spec = {"completions": size, "parallelism": size, "completionMode": "Indexed"}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": f"g{number}"}}
    await stage.create({**job, "spec": spec | template(number, restartPolicy="Never", **pod)})


async def elastic_job(stage: Stage, number: int, size: int) -> None:
    await stage.submit(f"g{number}", size, worker=template(number), queue=f"team-{number % QUEUES}")


CONTENDERS: dict[str, tuple[Submit, str | None]] = {
    "bare creates": (bare_pods, None),
    "stock": (indexed_job, None),
    "Malleo": (elastic_job, "--binding=direct"),
    "delegated": (elastic_job, "--binding=delegated"),
}


class Tally:
    def __init__(self) -> None:
        self._placed: set[str] = set()
        self._news = asyncio.Event()

    def see(self, pod: Json) -> None:
        if pod["spec"].get("nodeName"):
            self._placed.add(pod["metadata"]["uid"])
            self._news.set()

    async def until_placed(self, submission: Awaitable[object], pods: int) -> None:
        goal = len(self._placed) + pods
        await submission
        while len(self._placed) < goal:
            self._news.clear()
            await self._news.wait()


@asynccontextmanager
async def track(rig: Rig) -> AsyncIterator[tuple[Stage, Tally]]:
    """A namespace that is emptied afterwards."""
    stage, tally = await rig.stage(), Tally()
    watch = Watch(rig.kube, PODS, tally.see, lambda pod: None, stage.name)
    task = asyncio.create_task(watch.run())
    await watch.synced.wait()
    yield stage, tally
    task.cancel()

    async def emptied() -> bool:
        for resource in (JOBS, ELASTIC_JOBS, PODS, POD_GROUPS, SERVICES):
            options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
            with suppress(ApiError):  # On a busy machine, so many deletions outlast the request.
                await rig.kube.request("DELETE", resource.path(stage.name), options)
        return not await stage.list(PODS, limit="1")

    await eventually(emptied, "end of the pods", 120)


async def run(rig: Rig, verdicts: Verdicts) -> None:
    await rig.add_nodes(NODES, 32, with_kubelet=False)
    await rig.add_queues(QUEUES)
    rates, lone, writes, cpu = (defaultdict[str, list[float]](list) for _ in range(4))
    for _ in range(ROUNDS):
        for name, (submit, flag) in CONTENDERS.items():
            async with (
                track(rig) as (stage, tally),
                rig.operator(flag) if flag else nullcontext() as operator,
            ):
                numbers = count(GANGS)
                for attempt in range(1 + LONE_GANGS):
                    gang = submit(stage, next(numbers), LONE_SIZE)
                    seconds = await timed(tally.until_placed(gang, LONE_SIZE))
                    lone[name] += [1000 * seconds] * bool(attempt)  # the first warms it up
                    await asyncio.sleep(0.3)
                before, spent = await rig.quiet(), cpu_seconds(operator) if operator else 0
                burst = for_each(range(GANGS), partial(submit, stage, size=SIZE))
                rates[name].append(
                    GANGS * SIZE / await timed(tally.until_placed(burst, GANGS * SIZE))
                )
                writes[name].append((await rig.quiet() - before).total() / GANGS)
                cpu[name].append(1000 * (cpu_seconds(operator) - spent) / GANGS if operator else 0)
    print(
        "\nPods a second; ms for one gang; writes for each job; the operator's ms of CPU for each"
    )
    for name in CONTENDERS:
        cells = spread(rates[name]), spread(lone[name]), median(writes[name]), median(cpu[name])
        print("      {:<14}{:<22}{:<22}{:5.1f}{:7.1f}".format(name, *cells))
    rate = {name: median(each) for name, each in rates.items()}
    for other in ("bare creates", "delegated"):
        print(f"      Malleo / {other}: {rate['Malleo'] / rate[other]:.2f}")
    verdicts.at_least("A burst, against stock", rate["Malleo"] / rate["stock"], 1.5, ".2f")
    slowdown = median(lone["Malleo"]) / median(lone["stock"])
    verdicts.at_most("One gang's time, against stock", slowdown, 1, ".2f")
