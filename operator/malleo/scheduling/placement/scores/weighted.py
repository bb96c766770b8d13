"""All the scores in one, by weight. Each spans about 1."""

from collections.abc import Mapping

from malleo.scheduling.model.devices import Device
from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.placement.node_index import Score
from malleo.scheduling.placement.scores.cost import cost
from malleo.scheduling.placement.scores.data import data
from malleo.scheduling.placement.scores.fragmentation import fragmentation
from malleo.scheduling.placement.scores.interference import interference
from malleo.scheduling.placement.scores.load import load
from malleo.scheduling.placement.scores.packing import packing
from malleo.scheduling.placement.scores.preferences import preferences
from malleo.scheduling.state.cluster import Cluster, Node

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


def blend(weights: Mapping[str, float]) -> Score:
    terms = [(score, weights.get(name, default)) for name, (score, default) in SCORES.items()]

    def blended(
        cluster: Cluster, node: Node, shape: PodTemplateInfo, device: Device | None
    ) -> float:
        return sum(
            [weight * score(cluster, node, shape, device) for score, weight in terms if weight]
        )

    return blended
