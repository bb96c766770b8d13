"""A gang's member can be a pod that is made only once it has a seat."""

from typing import Protocol

from malleo.api.podgroup import GroupSpec
from malleo.controllers.members import Spot
from malleo.scheduling.model.workload import PendingReason


class Maker(Protocol):
    @property
    def alone(self) -> GroupSpec:
        """The terms of its gang of one."""

    @property
    def user(self) -> str | None: ...

    async def make(self, spot: Spot) -> None:
        """Raises ApiError."""

    def explain(self, wait: PendingReason) -> None: ...

    def record_event(self, reason: str, message: str, warning: bool = False) -> None: ...
