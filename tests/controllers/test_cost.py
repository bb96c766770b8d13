"""How many requests the operator makes, and in which order. A proxy notes them."""

import asyncio
import re

import pytest

from malleo.kube.resources import (
    ELASTIC_JOBS,
    NAMESPACES,
    POD_GROUPS,
    PRIORITY_CLASSES,
    QUEUES,
)
from tests.api_server import condition, eventually, priority_class
from tests.controllers.chaos.proxy import proxied
from tests.controllers.process import Operator
from tests.controllers.stage import role
from tests.controllers.test_queues import add_queue


class Writes(list):
    def note(self, request):
        if request.method != "GET" and "/leases" not in request.path:
            self.append(request.path + " dry" * ("dryRun" in request.query))

    def matching(self, pattern):
        return [path for path in self if re.search(pattern, path)]


@pytest.fixture
def operator():
    """These tests start their own."""


@pytest.fixture
async def writes(stage, operator_kubeconfig):
    async with proxied(operator_kubeconfig) as (proxy, kubeconfig):
        own, seen = Operator(kubeconfig), Writes()
        proxy.failing = seen.note
        own.start()
        yield seen
        await asyncio.to_thread(own.stop)
        assert "Traceback" not in own.new_log()


async def until_all(stage, count, words):
    async def told():
        jobs = await stage.list(ELASTIC_JOBS)
        return sum(words in condition(job, "Admitted").get("message", "") for job in jobs) >= count

    await eventually(told, f"{words!r} on {count} jobs")


async def test_only_a_limit_range_makes_waiters_repeat_their_dry_runs(stage, writes):
    await stage.add_node()
    await add_queue(stage, "team")
    for number in range(5):
        worker = role(
            containers=[{"name": "main", "image": f"app:{number}"}], nodeSelector={"a": "b"}
        )
        await stage.submit(f"job-{number}", queue="team", worker=worker)
    await until_all(stage, 5, "even with the cluster empty")
    assert len(writes.matching(" dry")) == 5

    await stage.kube.patch(NAMESPACES, None, stage.name, {"metadata": {"labels": {"a": "b"}}})
    await stage.kube.create(PRIORITY_CLASSES, priority_class("usual", 7, globalDefault=True))
    await stage.kube.request("DELETE", QUEUES.path(None, "team"))
    await until_all(stage, 5, 'there is no Queue "team"')
    await stage.until("job-4", priority=7)
    assert len(writes.matching(" dry")) == 5

    await stage.add(
        "LimitRange", "limits", {"limits": [{"type": "Container", "default": {"cpu": 1}}]}
    )
    await eventually(lambda: len(writes.matching(" dry")) == 10, "new dry runs")


@pytest.mark.slow
async def test_a_new_node_behind_many_waiters_delays_no_urgent_job(stage, writes):
    await stage.add_node(cpus=1)
    for number in range(200):
        await stage.submit(f"waiter-{number}", worker=role(2))
    await until_all(stage, 200, "1 node lacks cpu")
    assert len(writes.matching(" dry")) == 1
    assert len(writes.matching("waiter-.*/status")) == 200

    await stage.add_node("b", cpus=1)
    await eventually(lambda: len(writes.matching("waiter-.*/status")) > 200, "new numbers")
    await stage.submit("urgent", 2, priorityClassName="high")
    await stage.until_running("urgent", 2)
    assert len(writes.matching("waiter-.*/status")) < 300


async def test_a_gang_that_starts_once_it_is_complete_costs_one_write_for_each_member(
    stage, writes
):
    await stage.add_node(cpus=100)
    await stage.gang("gang", 100, {"schedulerName": "malleo"})
    await stage.until("gang", kind=POD_GROUPS, phase="Running", running=100)
    assert len(writes.matching("/binding")) == 100
    assert not writes.matching("pods/.*/status")
    assert len(writes.matching("podgroups/")) < 50
