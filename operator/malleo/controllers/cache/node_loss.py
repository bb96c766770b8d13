"""Decides when the pods on a node that is not ready are given up.

When most nodes stop being ready together, the likely cause is the network or the control plane,
and their programs are still running. Nothing is given up then. Once half of the nodes are back,
the others get their full time again.
"""

import logging
from bisect import bisect_left

log = logging.getLogger(__name__)

TOGETHER_SECONDS = 600
"""A node that failed longer than this before another is no part of the same outage."""
REVIEW_SECONDS = 2


class NodeLoss:
    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._nodes: dict[str, tuple[bool, float]] = {}
        """Whether each node is ready, and since when."""
        self._times: dict[bool, list[float]] = {}
        """A cache of those times in order, by readiness."""
        self._warned = False

    def see(self, name: str, ready: bool, since: float, now: float) -> None:
        """A time that the node lacks, or that is in the future, counts as when it was seen so."""
        old = self._nodes.get(name)
        if not 0 < since <= now:
            since = old[1] if old and old[0] == ready else 0 if ready and not old else now
        if old != (ready, since):
            self._nodes[name] = ready, since
            self._times.clear()

    def forget(self, name: str) -> None:
        self._nodes.pop(name, None)
        self._times.clear()

    def is_down(self, name: str) -> bool:
        return name not in self._nodes or not self._nodes[name][0]

    @property
    def has_outage(self) -> bool:
        failures = self._since(ready=False)
        return bool(failures) and self._recovery(failures[-1]) is None

    def lost_at(self, name: str, now: float) -> float | None:
        """None while it is ready. During an outage it is always a moment away."""
        if name not in self._nodes:
            return 0
        ready, since = self._nodes[name]
        if ready:
            return None
        recovery = self._recovery(since)
        if recovery is None and not self._warned:
            log.warning("most nodes are not ready, so no pod is given up until half of them are")
        self._warned = self.has_outage
        return now + REVIEW_SECONDS if recovery is None else max(since, recovery) + self._patience

    def _recovery(self, failed_at: float) -> float | None:
        """Since when half of the nodes have been ready, not counting those that are long dead."""
        ready, failed = self._since(ready=True), self._since(ready=False)
        together = len(failed) - bisect_left(failed, failed_at - TOGETHER_SECONDS)
        half = (len(ready) + together + 1) // 2
        return ready[half - 1] if half <= len(ready) else None

    def _since(self, ready: bool) -> list[float]:
        if ready not in self._times:
            self._times[ready] = sorted(t for state, t in self._nodes.values() if state == ready)
        return self._times[ready]
