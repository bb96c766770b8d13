"""What an administrator sets about nodes that go."""

from dataclasses import dataclass

from malleo.scheduling.cluster import Node

TERMINATION_TAINTS = (
    "karpenter.sh/disrupted",
    "ToBeDeletedByClusterAutoscaler",
    "aws-node-termination-handler/spot-itn",
    "aws-node-termination-handler/asg-lifecycle-termination",
    "aws-node-termination-handler/scheduled-maintenance",
    "cloud.google.com/impending-node-termination",
    "remediator.kubernetes.azure.com/unschedulable",
)


@dataclass(frozen=True, slots=True)
class Disruption:
    termination_taints: tuple[str, ...] = TERMINATION_TAINTS
    drain_hold_seconds: float = 600
    node_loss_seconds: float = 30

    def lost_at(self, node: Node | None) -> float | None:
        """From when the pods on it are given up. None while it is ready."""
        if node is None:
            return 0
        return None if node.ready else node.unready_since + self.node_loss_seconds
