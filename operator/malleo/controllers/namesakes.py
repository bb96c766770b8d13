"""Others' Services and pods that have a name which a job needs.

Such a job could never start, so it must not ask for room, let alone take it from another.
"""

from malleo.api.objects import Json, owner_of
from malleo.controllers.cache.indexes import PodIndex
from malleo.runtimes.job import LAUNCHER, Job, split_pod_name
from malleo.scheduling.model.workload import PendingReason, Reason


class Namesakes:
    def __init__(self) -> None:
        # Both are by namespace and a job's stem.
        self.services = PodIndex[tuple[str, str], Json]()
        """The reference to the job that owns each, if any does."""
        self.pods = PodIndex[tuple[str, str], int]()
        """The member whose name each has."""

    def see_service(self, service: Json) -> None:
        meta, owner = service["metadata"], owner_of(service, "ElasticJob")
        self.services.put((meta["namespace"], meta["name"]), meta["uid"], owner or {})

    def service_gone(self, service: Json) -> None:
        self.services.remove(service["metadata"]["uid"])

    def see_pod(self, meta: Json, is_a_jobs: bool) -> None:
        if not is_a_jobs and (parts := split_pod_name(meta["name"])):
            self.pods.put((meta["namespace"], parts[0]), meta["uid"], parts[1])
        else:
            self.pods.remove(meta["uid"])

    def obstacle(self, job: Job) -> PendingReason | None:
        key = job.namespace, job.stem
        for owner in self.services.of(key).values():
            if owner.get("name") != job.name:
                return taken("Service", job.stem)
            if owner["uid"] != job.uid:
                return PendingReason(Reason.WAITING_FOR_MEMBERS, lingers("Service", job.stem))
        for member in sorted(self.pods.of(key).values()):
            if job.spec.launcher if member == LAUNCHER else member < job.spec.maximum:
                return taken("Pod", job.pod_name(member))
        return None


def taken(kind: str, name: str) -> PendingReason:
    message = f"the {kind} {name} exists and is not this job's: delete it, or rename the job"
    return PendingReason(Reason.INVALID_TEMPLATE, message)


def lingers(kind: str, name: str) -> str:
    return f"the {kind} {name} of an earlier job of this name is yet to go"
