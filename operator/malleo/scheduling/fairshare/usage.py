"""Which usage a queue's share is computed from."""

from typing import Protocol

from malleo.scheduling.model.resources import Amounts


class UsageModel(Protocol):
    def usage(self, queue: str, present: Amounts) -> Amounts:
        """What counts against the queue in fair sharing, while its pods request `present`."""


class PresentUsage:
    """A queue is judged by what it uses now, and its past is forgotten."""

    def usage(self, queue: str, present: Amounts) -> Amounts:
        return present
