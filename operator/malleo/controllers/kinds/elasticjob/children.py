"""Creates and deletes the objects that a job owns."""

import time
from collections.abc import Mapping

from malleo.api.objects import Json, controller
from malleo.controllers import namesakes
from malleo.controllers.framework.workqueue import Refused
from malleo.controllers.pods.binding import Binding, bind
from malleo.controllers.pods.dry_run import exceeds_quota
from malleo.controllers.translate.pod_view import JobPod
from malleo.kube import resources
from malleo.kube.batches import in_batches
from malleo.kube.client import ApiError, Client
from malleo.kube.resources import PODS
from malleo.kube.watch import Watch
from malleo.runtimes.job import DO_NOT_DISRUPT, Job, mark_run
from malleo.scheduling.model.workload import PendingReason, Reason
from malleo.scheduling.state.cluster import Allocation

QUOTA_LAG_SECONDS = 5
"""A quota's status goes on counting deleted pods for a moment."""

_KINDS = {
    "NetworkPolicy": resources.NETWORK_POLICIES,
    "Secret": resources.SECRETS,
    "Service": resources.SERVICES,
}


class NotCreated(Refused):
    def __init__(self, wait: PendingReason) -> None:
        super().__init__(wait.message)
        self.wait = wait


class Owned:
    def __init__(self, kube: Client, pods: Watch) -> None:
        self.has_companions = self.companions_refused = False
        self._kube = kube
        self._pods = pods
        self._budget: tuple[str, int] | None = None
        self._in_doubt: set[str] = set()
        self._over_quota_since: float | None = None

    async def create_companions(self, job: Job, companions: list[Json]) -> None:
        try:
            await in_batches(self._create_companion(job, body) for body in companions)
        except NotCreated:
            self.companions_refused = True
            raise
        self.has_companions, self.companions_refused = True, False

    async def create_pod(
        self, job: Job, pod: Json, run: int, seat: Allocation, binding: Binding
    ) -> None:
        name = pod["metadata"]["name"]
        mark_run(pod, run)
        assert seat.node is not None
        bind(pod, seat.node, binding)
        # Even a create that fails as a duplicate is charged to the quota, so look first.
        stored = await self._kube.get(PODS, job.namespace, name) if name in self._in_doubt else None
        if stored is None:
            try:
                stored = await self._kube.create(PODS, pod)
            except ApiError as error:
                if error.reason == "AlreadyExists" or not error.certain:
                    self._in_doubt.add(name)
                raise self._verdict(error) from None
        _require_owner(job, "Pod", stored)
        self._in_doubt.discard(name)
        self._over_quota_since = None
        if seat.pod is None:
            self._pods.offer(stored)

    async def delete_pod(self, job: Job, pod: JobPod, grace: int | None) -> None:
        await self._kube.delete(PODS, job.namespace, pod.name, pod.uid, gracePeriodSeconds=grace)

    async def keep_budget(
        self, job: Job, members: list[int], seen: Mapping[tuple[str, str], tuple[str, int]]
    ) -> None:
        if self._budget is None:
            self._budget = seen.get((job.namespace, job.uid), ("", 0))
        uid, count = self._budget
        if count and count != len(members):
            await self._kube.delete(resources.BUDGETS, job.namespace, job.private_name, uid)
            self._budget = "", 0
        if members and count != len(members):
            self._budget = None  # if the answer is lost, the watch will tell
            made = await self._kube.create(resources.BUDGETS, job.budget(members))
            self._budget = made["metadata"]["uid"], len(members)

    async def stop_pod(self, job: Job, pod: JobPod) -> None:
        """Ends its containers and frees its room, but keeps it and its logs."""
        patch = {"metadata": {"uid": pod.uid}, "spec": {"activeDeadlineSeconds": 1}}
        await self._kube.patch(PODS, job.namespace, pod.name, patch)

    async def free_node(self, job: Job, pod: JobPod) -> None:
        """Lets Karpenter evict the pod."""
        patch = {"metadata": {"uid": pod.uid, "annotations": {DO_NOT_DISRUPT: None}}}
        await self._kube.patch(PODS, job.namespace, pod.name, patch)

    async def _create_companion(self, job: Job, body: Json) -> None:
        resource, name = _KINDS[body["kind"]], body["metadata"]["name"]
        try:
            await self._kube.create(resource, body)
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise self._verdict(error) from None
            if name != job.private_name:
                if (stored := await self._kube.get(resource, job.namespace, name)) is None:
                    raise
                _require_owner(job, body["kind"], stored)

    def _verdict(self, error: ApiError) -> Exception:
        if exceeds_quota(error):
            self._over_quota_since = self._over_quota_since or time.monotonic()
            if time.monotonic() < self._over_quota_since + QUOTA_LAG_SECONDS:
                return error
            self._over_quota_since = None
            return NotCreated(PendingReason(Reason.QUOTA_EXCEEDED, str(error)))
        if error.transient or error.reason == "AlreadyExists":
            return error
        return NotCreated(PendingReason(Reason.INVALID_TEMPLATE, str(error)))


def _require_owner(job: Job, kind: str, stored: Json) -> None:
    owner, name = controller(stored) or {}, stored["metadata"]["name"]
    if owner.get("uid") == job.uid:
        return
    if (owner.get("kind"), owner.get("name")) == ("ElasticJob", job.name):
        raise ApiError(409, namesakes.lingers(kind, name))
    raise NotCreated(namesakes.taken(kind, name))
