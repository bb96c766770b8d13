"""Nodes' real use of CPU and memory, from metrics.k8s.io, which has no watch."""

import asyncio
import logging
import time

from malleo.api.objects import Json, timestamp
from malleo.api.quantity import amount
from malleo.kube.client import ApiError, Client
from malleo.kube.resources import NODE_METRICS
from malleo.scheduling.model.resources import Amounts
from malleo.scheduling.state.ledger import Ledger

log = logging.getLogger(__name__)

POLL_SECONDS = 30
STALE_SECONDS = 180


async def follow_usage(kube: Client, ledger: Ledger) -> None:
    trouble = None
    while True:
        try:
            answer, trouble = await kube.request("GET", NODE_METRICS.path()), None
        except ApiError as error:
            if trouble != error.status:
                log.info("placing pods without real load: %s", error)
            answer, trouble = {}, error.status
        ledger.set_load(fresh_usage(answer.get("items") or [], time.time()))
        await asyncio.sleep(POLL_SECONDS)


def fresh_usage(readings: list[Json], now: float) -> dict[str, Amounts]:
    usage: dict[str, Amounts] = {}
    for reading in readings:
        try:
            if timestamp(reading["timestamp"]) > now - STALE_SECONDS:
                amounts = {name: amount(name, reading["usage"][name]) for name in ("cpu", "memory")}
                usage[reading["metadata"]["name"]] = amounts
        except (KeyError, TypeError, ValueError):  # No server checks an aggregated API's answers.
            log.debug("a node's metrics are malformed: %r", reading)
    return usage
