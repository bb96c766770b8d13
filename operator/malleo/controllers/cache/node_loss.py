"""Decides when the pods on a node that is not ready are given up.

When most nodes stop being ready together, the likely cause is the network or the control plane,
and the programs are still running. Nothing is given up then. Once half of the nodes are back,
the other nodes get their full time again.
"""

from bisect import bisect_left, insort

TOGETHER_SECONDS = 600
"""Nodes whose failures are further apart than this are not part of the same outage."""
REVIEW_SECONDS = 2


class NodeLoss:
    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._nodes: dict[str, tuple[bool, float]] = {}
        """Whether each node is ready, and since when."""
        self._times: dict[bool, list[float]] = {True: [], False: []}
        """The same times in rising order, for the ready nodes and for the others."""

    def see(self, name: str, ready: bool, since: float, now: float) -> None:
        """A transition time that is missing or in the future is replaced by the present time."""
        old = self._nodes.get(name)
        if not 0 < since <= now:
            since = old[1] if old and old[0] == ready else 0 if ready and not old else now
        if old != (ready, since):
            self.forget(name)
            self._nodes[name] = ready, since
            insort(self._times[ready], since)

    def forget(self, name: str) -> None:
        if old := self._nodes.pop(name, None):
            del self._times[old[0]][bisect_left(self._times[old[0]], old[1])]

    def is_down(self, name: str) -> bool:
        return name not in self._nodes or not self._nodes[name][0]

    @property
    def has_outage(self) -> bool:
        failures = self._times[False]
        return bool(failures) and self._recovery(failures[-1]) is None

    def lost_at(self, name: str, now: float) -> float | None:
        """None while the node is ready. During an outage, the time is always a moment away."""
        if name not in self._nodes:
            return 0
        ready, since = self._nodes[name]
        if ready:
            return None
        recovery = self._recovery(since)
        return now + REVIEW_SECONDS if recovery is None else max(since, recovery) + self._patience

    def _recovery(self, failed_at: float) -> float | None:
        """Since when half of the nodes have been ready, not counting long dead nodes."""
        ready, failed = self._times[True], self._times[False]
        together = len(failed) - bisect_left(failed, failed_at - TOGETHER_SECONDS)
        half = (len(ready) + together + 1) // 2
        return ready[half - 1] if half <= len(ready) else None
