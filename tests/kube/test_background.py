"""The lane for writes that only explain."""

import asyncio
import math
from functools import partial
from types import SimpleNamespace

import pytest

from malleo.kube import background, events
from malleo.kube.background import BackgroundWrites
from tests.api_server import eventually


@pytest.fixture
async def lane():
    """The lane needs nothing of a client but the time of its last write."""
    client, sent = SimpleNamespace(last_write=0.0), []
    writes = BackgroundWrites(client)

    async def send(text):
        sent.append(text)

    task = asyncio.create_task(writes.run())
    yield SimpleNamespace(writes=writes, client=client, sent=sent, write=lambda t: partial(send, t))
    task.cancel()


async def test_a_key_is_written_once_with_its_newest_write_unless_it_is_cancelled(lane):
    for key, text in (("a", "old"), ("b", "cancelled"), ("a", "new"), ("c", "last")):
        lane.writes.put(key, lane.write(text))
    lane.writes.cancel("b")
    await eventually(lambda: "last" in lane.sent, "last write")
    assert lane.sent == ["new", "last"]


async def test_throttled_writes_wait_their_turn_and_hold_up_no_other(lane, monkeypatch):
    monkeypatch.setattr(background, "THROTTLED_PER_SECOND", 1e-6)
    for number in range(1000):
        lane.writes.put_throttled(number, lane.write(number))
    await eventually(lambda: lane.sent, "throttled write")
    lane.writes.put(999, lane.write("news"))
    await eventually(lambda: "news" in lane.sent, "other write")
    assert lane.sent == [0, "news"]


async def test_while_other_writes_go_on_the_lane_only_trickles(lane, monkeypatch):
    monkeypatch.setattr(background, "TRICKLE_PER_SECOND", 1e-6)
    lane.client.last_write = math.inf
    for number in range(100):
        lane.writes.put(number, lane.write(number))
    await eventually(lambda: lane.sent, "trickle")
    assert lane.sent == [0]
    lane.client.last_write = 0
    await eventually(lambda: len(lane.sent) == 100, "rest of the writes")


async def test_on_a_cluster_that_is_never_quiet_no_write_waits_for_good(lane, monkeypatch):
    monkeypatch.setattr(background, "TRICKLE_PER_SECOND", 1e-6)
    monkeypatch.setattr(background, "LONGEST_WAIT_SECONDS", 0.1)
    lane.client.last_write = math.inf

    def renew_all():
        for number in range(100):
            lane.writes.put(number, lane.write(number))
        return set(lane.sent) == set(range(100))

    await eventually(renew_all, "write of every key")


async def test_events_are_dropped_only_while_too_many_events_wait(lane, monkeypatch):
    monkeypatch.setattr(events, "BACKLOG", 2)

    async def create(_, event):
        lane.sent.append(event["reason"])

    recorder = events.Recorder(SimpleNamespace(create=create), lane.writes)
    for number in range(3):
        lane.writes.put(number, lane.write(number))
    for reason in ("First", "Second", "Dropped"):
        recorder.record({"name": "job"}, reason, "")
    await eventually(lambda: "Second" in lane.sent, "second Event")
    recorder.record({"name": "job"}, "Later", "")
    await eventually(lambda: "Later" in lane.sent, "later Event")
    assert lane.sent == [0, 1, 2, "First", "Second", "Later"]


async def test_overdue_writes_pass_those_that_a_slow_server_holds_up(lane, monkeypatch):
    monkeypatch.setattr(background, "LONGEST_WAIT_SECONDS", 0.1)
    for number in range(background.WORKERS):
        lane.writes.put(number, asyncio.Event().wait)
    lane.writes.put("late", lane.write("late"))
    await eventually(lambda: lane.sent == ["late"], "overdue write")
