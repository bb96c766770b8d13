"""Keeps the status of Queues current, in one task that sleeps while nothing changes."""

import asyncio
import logging
from collections import defaultdict
from datetime import UTC, datetime

from malleo.api.objects import Json
from malleo.api.quantity import quantity
from malleo.api.queue import QueueStatus
from malleo.controllers.cache.indexes import Store
from malleo.controllers.framework.set_aside import ACTING, SetAside
from malleo.controllers.framework.workqueue import Gone, StatusWriter
from malleo.kube.client import ApiError, Client
from malleo.kube.lease import LeaseLost
from malleo.kube.resources import QUEUES
from malleo.scheduling.fairshare.tree import QueueTree
from malleo.scheduling.state.ledger import Ledger

log = logging.getLogger(__name__)

PAUSE_SECONDS = 1


class QueueReporter:
    def __init__(self, kube: Client, ledger: Ledger, aside: SetAside) -> None:
        self._aside = aside
        self._kube = kube
        self._ledger = ledger
        self._due = asyncio.Event()
        self._known: dict[str, tuple[StatusWriter, QueueStatus]] = {}
        self._failed: dict[str, Json] = {}

    def ledger_changed(self) -> None:
        if self._ledger.cluster.queues.defined:
            self._due.set()

    async def run(self, objects: Store) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            current = {obj["metadata"]["uid"]: obj for obj in objects.all(None)}
            self._known = {uid: known for uid, known in self._known.items() if uid in current}
            for uid in self._failed.keys() - current.keys():
                self._aside.note(QUEUES, self._failed.pop(uid), None, ACTING)
            admitted, waiting = self._workloads()
            for uid, obj in current.items():
                name = obj["metadata"]["name"]
                try:
                    if uid in self._aside:  # the mirror could not read its spec
                        self._known.pop(uid, None)
                        continue
                    await self._report(obj, len(admitted[name]), len(waiting[name]))
                    self._aside.note(QUEUES, self._failed.pop(uid, obj), None, ACTING)
                except (Gone, LeaseLost):
                    pass
                except ApiError as error:
                    log.warning("the status of the Queue %s: %s", name, error)
                    self._due.set()
                except Exception as error:
                    self._known.pop(uid, None)
                    self._failed[uid] = obj
                    self._aside.note(QUEUES, obj, error, ACTING)
            await asyncio.sleep(PAUSE_SECONDS)

    def _workloads(self) -> tuple[defaultdict[str, set[str]], defaultdict[str, set[str]]]:
        """The admitted and the waiting ones, by name, since a gang can have several entries."""
        admitted: defaultdict[str, set[str]] = defaultdict(set)
        waiting: defaultdict[str, set[str]] = defaultdict(set)
        for workload in self._ledger.workloads.values():
            (admitted if workload.target else waiting)[workload.demand.queue].add(workload.name)
        return admitted, waiting

    async def _report(self, obj: Json, admitted: int, waiting: int) -> None:
        meta, queues = obj["metadata"], self._ledger.cluster.queues
        if meta["uid"] not in self._known:
            self._known[meta["uid"]] = StatusWriter(self._kube, QUEUES, obj), QueueStatus.read(obj)
        name, (writer, status) = meta["name"], self._known[meta["uid"]]
        status.observed_generation = meta["generation"]
        status.used = {r: quantity(r, used) for r, used in queues.used[name].items() if used}
        status.dominant_share = round(queues.dominant_share(queues.used[name]), 3)
        status.admitted, status.waiting = admitted, waiting
        short = _overcommitted(queues, name)
        message = f"the guarantees of all Queues add up to more {short} than the nodes have"
        reason, message = ("Overcommitted", message) if short else ("Covered", "")
        status.set_condition("GuaranteeCovered", not short, reason, message, datetime.now(UTC))
        await writer.store(status)


def _overcommitted(queues: QueueTree, name: str) -> str | None:
    for resource in queues[name].guarantee:
        total = sum(queue.guarantee.get(resource, 0) for queue in queues.defined.values())
        if total > queues.capacity[resource]:
            return resource
    return None
