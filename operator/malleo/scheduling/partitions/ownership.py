"""With several controllers: who may place pods on a node, and who is asking to."""

from dataclasses import dataclass
from typing import NamedTuple
from zlib import crc32

from malleo.scheduling.model.workload import Workload


class Precedence(NamedTuple):
    """The least goes first. All controllers agree on it, so no two wait for each other."""

    tier: int
    negative_priority: int
    grows: bool
    submitted: float
    uid: str


OWED = Precedence(0, 0, False, 0, "")
"""Of room that others are giving up for a workload. Nobody takes that."""


def precedence(workload: Workload, grows: bool = False) -> Precedence:
    return Precedence(1, -workload.demand.priority, grows, workload.submitted, workload.uid)


class Bid(NamedTuple):
    precedence: Precedence
    partition: int


@dataclass(frozen=True, slots=True)
class NodeOwnership:
    """It changes only by compare-and-swap. Anyone may raise the bid; only the holder gives it away.

    A holder refuses by bidding itself.
    """

    holder: int
    bid: Bid | None = None


def home_of(name: str, partitions: int) -> int:
    return int(spread(name) * partitions)


def spread(text: str) -> float:
    """From 0 to 1, the same in every process. A CRC alone leaves a pattern in numbered names."""
    return crc32(text.encode()) * 2654435761 % 2**32 / 2**32
