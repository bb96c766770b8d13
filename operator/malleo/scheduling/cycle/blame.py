"""Names the workload that the planner was serving when it failed, so that it can be left out."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from malleo.scheduling.model.workload import Workload

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Unplannable(Exception):
    """The plan was left half made, so the ledger cannot be trusted any more."""

    def __init__(self, workload: Workload) -> None:
        super().__init__(workload.name)
        self.workload = workload


def blames(step: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a step that has a workload among its positional arguments."""

    @wraps(step)
    def guarded(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        try:
            return step(*arguments, **keywords)
        except Unplannable:
            raise
        except Exception as error:
            raise Unplannable(next(a for a in arguments if isinstance(a, Workload))) from error

    return guarded
