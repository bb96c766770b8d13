"""With several controllers: which partition may place pods on a node, and which is asking to."""

from dataclasses import dataclass
from typing import NamedTuple
from zlib import crc32

from malleo.scheduling.model.workload import Workload


class Precedence(NamedTuple):
    """The least goes first. All controllers agree on the order, so no two wait for each other."""

    tier: int
    negative_priority: int
    grows: bool
    submitted: float
    uid: str


NOMINATED = Precedence(0, 0, False, 0, "")
"""For nodes where victims are giving up capacity for a workload. Nothing outbids that."""


def precedence(workload: Workload, grows: bool = False) -> Precedence:
    return Precedence(1, -workload.spec.priority, grows, workload.submitted, workload.uid)


class Bid(NamedTuple):
    precedence: Precedence
    partition: int


@dataclass(frozen=True, slots=True)
class NodeOwnership:
    """Changes only by compare-and-swap.

    Any partition may raise the bid, and only the owner gives the node away. An owner refuses by
    making a better bid itself.
    """

    owner: int
    bid: Bid | None = None


def home_of(name: str, partitions: int) -> int:
    return int(stable_fraction(name) * partitions)


def stable_fraction(text: str) -> float:
    """From 0 to 1, the same in every process. A CRC alone leaves a pattern in numbered names."""
    return crc32(text.encode()) * 2654435761 % 2**32 / 2**32
