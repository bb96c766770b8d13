"""Changes to the cluster that can be taken back."""

from collections.abc import Iterable, Sequence
from typing import Self

from malleo.scheduling.state.cluster import Allocation, Cluster


class Transaction:
    """Changes the cluster in place, and undoes that at the end of the block unless committed.

    Transactions nest, but only the outermost may commit.
    """

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._log: list[tuple[Sequence[Allocation], bool]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.roll_back()

    def take(self, *seats: Allocation) -> None:
        self.cluster.add(*seats)
        self._log.append((seats, True))

    def lift(self, seats: Iterable[Allocation]) -> None:
        """One that is lifted already is passed over: a victim's pod may be leaving anyway."""
        if present := self.cluster.present(seats):
            self.cluster.remove(*present)
            self._log.append((present, False))

    def mark(self) -> int:
        return len(self._log)

    def roll_back(self, mark: int = 0) -> None:
        while len(self._log) > mark:
            seats, taken = self._log.pop()
            (self.cluster.remove if taken else self.cluster.add)(*seats)

    def commit(self) -> None:
        self._log.clear()
