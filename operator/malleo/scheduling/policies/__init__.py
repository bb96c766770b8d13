"""What is a matter of choice: the order of work, and how capacity is divided."""

from collections.abc import Callable

from malleo.scheduling.placement.node_index import Score
from malleo.scheduling.policies.default import Default
from malleo.scheduling.policies.interface import Policy
from malleo.scheduling.policies.paper import Paper

POLICIES: dict[str, Callable[[float, Score], Policy]] = {
    "default": Default,
    "paper": lambda _, score: Paper(score=score),
}
"""By the names that `--policy` takes. Each is made from the starvation time and the node score."""
