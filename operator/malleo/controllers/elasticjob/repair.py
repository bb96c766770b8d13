"""Makes sense of a status that someone else has edited, before an operator acts on it."""

from collections.abc import Sequence

from malleo.api.jobstatus import JobStatus, Phase
from malleo.controllers.jobpods import JobPod


def repair(status: JobStatus, pods: Sequence[JobPod], minimum: int) -> None:
    """`pods` are those of its present run. A status that an operator wrote is left as it is."""
    if status.phase is not Phase.RESCALING:
        status.rescale = None
    elif status.rescale is None:
        status.phase, status.target_replicas = Phase.RUNNING, 0
    rescale = status.rescale
    if not status.phase.holds_room or status.target_replicas or (rescale and rescale.stops):
        return
    # The application may be using any worker that exists, so the job keeps them all.
    status.target_replicas = max((pod.member + 1 for pod in pods), default=0) or minimum
    status.phase = Phase.RUNNING if rescale else status.phase
    status.rescale = None
    status.epoch += 1
