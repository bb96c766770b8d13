"""Spark, Dask and Ray as shrinkable groups. The nodes have room for six of their pods."""

import json
from collections import Counter

import pytest

from malleo.kube.resources import ELASTIC_JOBS, POD_GROUPS, PODS
from tests.api_server import eventually
from tests.e2e.rings import STOP_FILE, run_on_dask, run_on_ray, run_on_spark

pytestmark = pytest.mark.applications


def expected_values(cells, steps):
    values = list(range(cells))
    for _ in range(steps):
        values = [(values[i] + values[i - 1] + i * i) % 1_000_003 for i in range(cells)]
    return values


async def workers(site, ring):
    pods = await site.list(PODS, labelSelector=ring.worker_selector)
    return {pod["metadata"]["name"]: pod for pod in pods}


def bound(pods):
    return {name for name, pod in pods.items() if pod["spec"].get("nodeName")}


async def until_computing_on(site, ring, count):
    """The workers, once there are four, so many are bound, and a new step has used all of those."""
    pods, earlier = {}, len(ring.steps())

    async def probe():
        nonlocal pods
        pods = await workers(site, ring)
        return (len(pods), len(bound(pods))) == (4, count) and bound(pods) in ring.steps()[earlier:]

    await eventually(
        probe, lambda: f"step on {count} workers: {bound(pods)} of {list(pods)}", site.patience
    )
    return pods


async def until_group_has(site, running):
    statuses = []

    async def probe():
        statuses[:] = [group.get("status", {}) for group in await site.list(POD_GROUPS)]
        return [(each.get("phase"), each.get("running")) for each in statuses] == [
            ("Running", running)
        ]

    await eventually(probe, lambda: f"one group of {running} in {statuses}", site.patience)


async def shrink_and_grow(site, ring, image, heads_in_group):
    """Runs the ring to its end. Returns its steps, and how often each task has finished."""
    head = await site.pod(ring.head)
    before = await until_computing_on(site, ring, 4)
    await until_group_has(site, heads_in_group + 4)

    # One of the three fits beside the ring. The ring's minimum would let a third worker go.
    await site.create(site.urgent("urgent", 3, image))
    await site.until_running("urgent", 3)
    during = await until_computing_on(site, ring, 2)
    assert bound(during) == before.keys() & during.keys()
    await until_group_has(site, heads_in_group + 2)

    await site.delete(ELASTIC_JOBS, "urgent")
    after = await until_computing_on(site, ring, 4)
    assert after.keys() == during.keys()
    await until_group_has(site, heads_in_group + 4)
    now = await site.pod(ring.head)
    assert now["metadata"]["uid"] == head["metadata"]["uid"]
    assert now["status"]["containerStatuses"] == head["status"]["containerStatuses"]

    await site.kubectl("exec", ring.head, "--", "touch", STOP_FILE)
    ((steps, values),) = await eventually(
        lambda: ring.find(r"^result steps=(\d+) values=(.*)"), "result", site.patience
    )
    assert json.loads(values) == expected_values(ring.cells, int(steps))

    tasks = await ring.finished_tasks()
    addresses = {pod["status"]["podIP"] for pod in (before | after).values()}
    assert {address for _, address in tasks} == addresses and len(addresses) == 6
    finishes = Counter(name for name, _ in tasks)
    print(f"{steps} steps, {len(finishes)} tasks, {len(tasks) - len(finishes)} computed again")
    return int(steps), finishes


async def test_spark_shrinks_and_grows_and_computes_nothing_again(site):
    site.patience = 240
    async with run_on_spark(site) as ring:
        steps, finishes = await shrink_and_grow(site, ring, "spark", heads_in_group=1)
    # A cell has two tasks in each step, a cached block, and a task for the result.
    assert Counter(finishes.values()) == {1: ring.cells * (2 * steps + 2)}


async def test_dask_shrinks_and_grows_and_computes_nothing_again(site, cluster, tmp_path):
    async with run_on_dask(site, cluster, tmp_path) as ring:
        steps, finishes = await shrink_and_grow(site, ring, "dask", heads_in_group=1)
    assert Counter(finishes.values()) == {1: ring.cells * steps}


async def test_ray_shrinks_and_grows_and_computes_nothing_again(site):
    async with run_on_ray(site) as ring:
        steps, finishes = await shrink_and_grow(site, ring, "ray", heads_in_group=0)
    assert Counter(finishes.values()) == {1: ring.cells * steps}
