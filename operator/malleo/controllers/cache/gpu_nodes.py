"""Keeps the ledger's GPUs current with GPUNodes, and notices when a heartbeat is overdue."""

import asyncio
import time
from collections.abc import Callable

from malleo.api.gpunode import STALE_SECONDS, GpuNodeStatus
from malleo.api.objects import API_VERSION, Json
from malleo.controllers.translate import pods as translate
from malleo.scheduling.state.ledger import Ledger


class GpuNodes:
    def __init__(self, ledger: Ledger, changed: Callable[[], None]) -> None:
        self.references: dict[str, Json] = {}
        self._ledger = ledger
        self._changed = changed
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def put(self, obj: Json) -> None:
        name, uid = obj["metadata"]["name"], obj["metadata"]["uid"]
        kind = {"apiVersion": API_VERSION, "kind": "GPUNode"}
        self.references[name] = {**kind, "name": name, "uid": uid}
        self._count(name, GpuNodeStatus.read(obj))

    def remove(self, obj: Json) -> None:
        self.references.pop(obj["metadata"]["name"], None)
        self._count(obj["metadata"]["name"], GpuNodeStatus())

    def _count(self, name: str, status: GpuNodeStatus) -> None:
        if timer := self._timers.pop(name, None):
            timer.cancel()
        beat = status.heartbeat_time
        left = beat.timestamp() + STALE_SECONDS - time.time() if beat else 0
        if left > 0:
            self._timers[name] = asyncio.get_running_loop().call_later(
                left, self._count, name, status
            )
        self._ledger.set_gpus(name, tuple(map(translate.device, status.devices)), left <= 0)
        self._changed()
