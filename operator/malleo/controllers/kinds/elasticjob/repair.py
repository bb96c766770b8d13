"""Makes sense of a status that someone else has edited, before an operator acts on it."""

from collections.abc import Sequence
from datetime import datetime

from malleo.api.jobstatus import JobStatus, Phase, Rescale
from malleo.controllers.translate.pod_view import JobPod, State
from malleo.runtimes.job import LAUNCHER


def repair(status: JobStatus, pods: Sequence[JobPod], minimum: int, now: datetime) -> None:
    """`pods` are those of its present run. A status that an operator wrote is left as it is."""
    if status.phase is not Phase.RESCALING:
        status.rescale = None
    elif not _is_possible(status.rescale, status.target_replicas):
        status.phase, status.rescale, status.target_replicas = Phase.RUNNING, None, 0
    if status.phase.holds_room and not status.target_replicas and not status.rescale:
        # The application may be using any worker that exists, so the job keeps them all.
        status.target_replicas = max((pod.member + 1 for pod in pods), default=0) or minimum
        status.epoch += 1
    if status.phase is Phase.RUNNING:
        status.settled_time = status.settled_time or now
    if not any(pod.member == LAUNCHER and pod.state is State.FAILED for pod in pods):
        status.inquest_time = None


def _is_possible(rescale: Rescale | None, target: int) -> bool:
    return rescale is not None and rescale.from_replicas > 0 and rescale.stops == (target == 0)
