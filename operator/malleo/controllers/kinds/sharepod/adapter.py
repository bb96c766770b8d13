"""One SharePod: it offers its gang a member, makes the pod when that has a seat, and reports.

    Pending ──► Running ──► Succeeded, Failed
       ▲           │
       └───────────┘   evicted, or turned away by its node

A pod that is plainly deleted is not made again, just as if the user had made it.
"""

import time
from collections.abc import Callable

from malleo.api.objects import Json, owner_of
from malleo.api.podgroup import GroupSpec
from malleo.api.sharepod import SharePhase, ShareStatus
from malleo.controllers import members
from malleo.controllers.cache import references as lookups
from malleo.controllers.framework.dependencies import Context
from malleo.controllers.framework.step import AFTER_LOSS, RECHECK_SECONDS, Record
from malleo.controllers.framework.workqueue import LONGEST_RETRY, Reconciler, StatusWriter, arrival
from malleo.controllers.kinds.sharepod.template import Template
from malleo.controllers.members import Spot
from malleo.controllers.pods.binding import Binding, bind
from malleo.controllers.pods.dry_run import Rehearsal
from malleo.controllers.translate.holder_pods import SharedPod
from malleo.kube.client import ApiError
from malleo.kube.resources import PODS, SHARE_PODS, Resource
from malleo.runtimes import gpu
from malleo.runtimes.runtime import InvalidTemplate
from malleo.scheduling.model.workload import PendingReason, Reason

NAME_TAKEN = "another pod has its name: delete that, or rename it"


class ShareReconciler(Reconciler):
    def __init__(self, context: Context, obj: Json, forget: Callable[[Json], None]) -> None:
        self._template = template = Template.of(obj)
        super().__init__(context, f"{template.namespace}/{template.name}")
        self.uid = template.uid
        self._status = ShareStatus.read(obj)
        self._status.observed_generation = obj["metadata"]["generation"]
        self._forget = forget
        self._writer = StatusWriter(context.kube, SHARE_PODS, obj)
        self._submitted = arrival(obj)
        self._true_pod: Rehearsal | None = None
        self._forbids_node_name = False
        """As of the last dry run. It outlasts `_true_pod`, which any change of setting clears."""
        self._doubts = 0
        self._disrupted: str | None = None
        context.makers[template.namespace, self.uid] = self

    def update(self, obj: Json) -> bool:
        """Of all that matters, only its labels and its estimate can change."""
        old, self._template = self._template, Template.of(obj)
        if changed := old != self._template:
            self._true_pod = None
        return self._writer.is_overwritten(obj) or changed

    def setting_changed(self) -> None:
        if not self._status.phase.final:
            self._true_pod = None
            self.wake()

    def pod_changed(self) -> None:
        """At once, since a pod that says why it goes may be gone before the next pass."""
        self._follow(self._record())
        self.wake()

    def close(self) -> None:
        super().close()
        self._context.makers.pop((self._template.namespace, self.uid), None)
        self._context.mirror.expect_no_more(self.uid)

    # As a Maker.

    @property
    def alone(self) -> GroupSpec:
        spec = self._template.spec
        return GroupSpec(
            min_member=1,
            queue=spec.queue,
            preemptible=spec.preemptible,
            expected_runtime_seconds=spec.expected_runtime_seconds,
        )

    @property
    def user(self) -> str | None:
        return self._template.user

    async def make(self, spot: Spot) -> None:
        context, template = self._context, self._template
        assert spot.device is not None
        pod = template.pod(context.installation)
        gpu.assign(pod, spot.device, spot.memory, context.installation)
        rehearsal = self._true_pod or Rehearsal(pod, self._forbids_node_name)
        delegated = rehearsal.forbids_node_name
        delegated |= lookups.needs(context.mirror, rehearsal.pod, self.uid).delegated
        bind(pod, spot.node, Binding.DELEGATED if delegated else context.binding)
        try:
            stored = await context.kube.create(PODS, pod)
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
            stored = await context.kube.get(PODS, template.namespace, template.name) or {}
            if not stored or (owner_of(stored, "SharePod") or {}).get("uid") != self.uid:
                raise ApiError(422, NAME_TAKEN) from None
        context.mirror.pods.offer(stored)

    def explain(self, wait: PendingReason) -> None:
        if self._context.mirror.expects(self.uid):
            self._record().wait(wait)
            self.wake()

    def record_event(self, reason: str, message: str, warning: bool = False) -> None:
        about = {**self._template.reference, "namespace": self._template.namespace}
        self._context.events.record(about, reason, message, warning)

    # The passes.

    def _gone(self) -> None:
        template = self._template
        self._forget({"metadata": {**template.reference, "namespace": template.namespace}})

    def _stand_down(self) -> tuple[Resource, Json]:
        self._context.mirror.expect_no_more(self.uid)
        return self._writer.subject

    async def _reconcile(self) -> None:
        template, mirror = self._template, self._context.mirror
        self._follow(self._record())
        invalid = await self._assess() if self._needs_pod else None
        if self._closed:
            return
        record = self._record()
        priority_class, no_class = lookups.priority_class(mirror, template.priority_class)
        if not self._status.phase.final:
            self._status.priority = priority_class.get("value", self._status.priority or 0)
            if not template.group:
                ledger = self._context.ledger
                record.queue(*lookups.queue(ledger, template.namespace, template.spec.queue))
        if self._needs_pod:
            self._seek_seat(record, priority_class, no_class or invalid)
        self._decided(record)
        await self._writer.store(self._status)
        if (pod := self._pod) and pod.disruption and not pod.terminating and self._needs_pod:
            await self._context.kube.delete(PODS, template.namespace, template.name, pod.uid)

    async def _assess(self) -> PendingReason | None:
        try:
            self._true_pod = self._true_pod or await self._template.true_pod(self._context)
            self._forbids_node_name = self._true_pod.forbids_node_name
        except InvalidTemplate as error:
            # No event announces a new ServiceAccount, or a webhook that is back.
            self._doubts += 1
            self.wake(min(0.25 * 2 ** min(self._doubts, 10), LONGEST_RETRY))
            return PendingReason(Reason.INVALID_TEMPLATE, f"template: {error}")
        return None

    def _seek_seat(
        self, record: Record, priority_class: Json, obstacle: PendingReason | None
    ) -> None:
        mirror = self._context.mirror
        if self._pods and not self._pod:
            obstacle = PendingReason(
                Reason.WAITING_FOR_MEMBERS, "an earlier SharePod's pod has yet to go"
            )
        elif not self._pod and mirror.pods.uid_of(self._template.namespace, self._template.name):
            obstacle = PendingReason(Reason.INVALID_TEMPLATE, NAME_TAKEN)
            self.wake(RECHECK_SECONDS)
        if obstacle or self._pod or not record.passed(self._status.retry_time):
            mirror.expect_no_more(self.uid)
            record.wait(obstacle)
        elif self._true_pod:
            name, pod = self._template.name, self._true_pod.pod
            mirror.expect(*members.unmade(pod, name, self.uid, self._submitted, priority_class))

    def _follow(self, record: Record) -> None:
        status, pod = self._status, self._pod
        if status.phase.final or (pod is None and status.pod_uid is None):
            return
        if pod and pod.disruption:
            if self._disrupted != pod.uid:
                self._disrupted = pod.uid
                self._requeue(record, f"its pod {pod.disruption}")
        elif pod is None:  # it may have been evicted, and that must not lose the work
            self._requeue(record, "its pod went while no operator looked")
        elif pod.terminating:
            self._end(record, SharePhase.FAILED, "PodDeleted", "its pod was deleted")
        else:
            self._mirror(record, pod)

    def _mirror(self, record: Record, pod: SharedPod) -> None:
        status, where = self._status, f"on {pod.device} of {pod.node}"
        if status.pod_uid != pod.uid:
            status.pod_uid, status.node_name, status.device_id = pod.uid, pod.node, pod.device
            if self._context.installation.image is None:
                where += "; the share is not enforced, as the operator has no --image"
            record.condition("Admitted", True, "Admitted", f"admitted {where}")
            record.event("Admitted", f"admitted {where}")
        if pod.phase is SharePhase.SUCCEEDED:
            self._end(record, pod.phase, "Completed", "its pod succeeded")
        elif pod.phase is SharePhase.FAILED:
            self._end(record, pod.phase, "PodFailed", f"its pod {pod.detail or 'failed'}")
        elif pod.phase is SharePhase.RUNNING:
            status.phase, status.setbacks = pod.phase, 0
            record.condition("Running", True, "Running", "its pod runs")
        else:
            record.condition("Running", False, "Starting", f"its pod {pod.detail or 'is starting'}")

    def _requeue(self, record: Record, why: str) -> None:
        """It keeps its place in line."""
        status = self._status
        status.phase = SharePhase.PENDING
        status.pod_uid = status.node_name = status.device_id = None
        record.setback(AFTER_LOSS)
        record.condition("Running", False, "Disrupted", why)
        record.wait(PendingReason(Reason.WAITING_FOR_MEMBERS, f"{why}; it will be made again"))

    def _end(self, record: Record, phase: SharePhase, reason: str, message: str) -> None:
        self._status.phase = phase
        record.condition("Running", False, phase, message)
        record.condition(phase, True, reason, message)
        record.event(phase, message, warning=phase is SharePhase.FAILED)

    def _record(self) -> Record:
        return Record(self._status, time.time(), self.record_event)

    @property
    def _needs_pod(self) -> bool:
        return self._status.pod_uid is None and not self._status.phase.final

    @property
    def _pods(self) -> list[SharedPod]:
        """Its own, or an earlier SharePod's of its name."""
        key = self._template.namespace, self._template.name
        return list(self._context.mirror.shared_pods.of(key).values())

    @property
    def _pod(self) -> SharedPod | None:
        return next((pod for pod in self._pods if pod.owner == self.uid), None)
