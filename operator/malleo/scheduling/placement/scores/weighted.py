"""The weighted sum of all scores."""

from collections.abc import Mapping

from malleo.scheduling.model.devices import Device
from malleo.scheduling.model.nodes import Node
from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.placement.node_index import NodeIndex, NodeScore, Score
from malleo.scheduling.placement.scores.cost import cost
from malleo.scheduling.placement.scores.data import data
from malleo.scheduling.placement.scores.fragmentation import fragmentation
from malleo.scheduling.placement.scores.interference import interference
from malleo.scheduling.placement.scores.load import load
from malleo.scheduling.placement.scores.packing import packing
from malleo.scheduling.placement.scores.preferences import preferences

SCORES: Mapping[str, tuple[Score, float]] = {
    "packing": (packing, 1),
    "fragmentation": (fragmentation, 1),
    "load": (load, 2),
    "cost": (cost, 2),
    "data": (data, 3),
    "interference": (interference, 4),
    "preferences": (preferences, 4),
}
"""With their default weights. What a user has asked for outweighs what Malleo guesses."""


def weighted(weights: Mapping[str, float]) -> Score:
    terms = [(score, weights.get(name, default)) for name, (score, default) in SCORES.items()]

    def prepare(index: NodeIndex, template: PodTemplateInfo) -> NodeScore:
        parts = [(w, part) for score, w in terms if w and (part := score(index, template))]

        def total(node: Node, device: Device | None) -> float:
            result = 0.0
            for weight, part in parts:
                result += weight * part(node, device)
            return result

        return total

    return prepare
