"""A Lease is renewed while the main loop is busy, but not for good."""

import asyncio
import time
from contextlib import asynccontextmanager

import pytest

from malleo.kube import lease as leases
from malleo.kube.client import connect
from malleo.kube.lease import Lease, LeaseLost
from malleo.kube.loop_thread import LoopThread

SECONDS = 2


def compute_until(condition):
    """Holds the event loop, as a long plan does."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def holding(ns, control_plane):
    @asynccontextmanager
    async def hold():
        async with LoopThread() as thread, thread.enter(connect(control_plane.kubeconfig)) as kube:
            lease = Lease(thread, kube, ns.name, "lease", "me", SECONDS, {})
            assert await lease.take(None)
            keeping = asyncio.create_task(lease.keep())
            await asyncio.sleep(0)
            try:
                yield lease, keeping
            finally:
                keeping.cancel()
                await lease.release()

    return hold


async def test_a_lease_outlasts_a_main_loop_that_is_busy_for_longer(holding):
    async with holding() as (lease, _):
        lapse = time.monotonic() + SECONDS
        compute_until(lambda: time.monotonic() > lapse)
        lease.check()


@pytest.mark.slow
async def test_the_lease_of_a_main_loop_that_hangs_is_left_to_lapse(holding, monkeypatch):
    monkeypatch.setattr(leases, "HUNG_AFTER_LEASES", 1)
    async with holding() as (lease, keeping):
        compute_until(lambda: not lease.held)
        with pytest.raises(LeaseLost, match="during a hang"):
            await keeping
