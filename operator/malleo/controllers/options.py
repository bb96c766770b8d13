"""What an administrator sets about nodes that go, and about room that is taken back."""

from dataclasses import dataclass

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
    reclaim_grace_seconds: float = 600
