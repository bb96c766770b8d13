"""Brings one job's objects in line with its life cycle."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

from malleo.api.elasticjob import Spec
from malleo.api.jobstatus import JobStatus, Phase
from malleo.api.objects import Json, user_of
from malleo.controllers.elasticjob.demand import Assessment, assess, role_of
from malleo.controllers.elasticjob.provision import placeholders_for
from malleo.controllers.elasticjob.rigid import as_proven
from malleo.controllers.elasticjob.unwanted import overstaying_pods, unwanted_pods
from malleo.controllers.framework.dependencies import Context
from malleo.controllers.framework.step import LEAVING_SECONDS, Record
from malleo.controllers.framework.workqueue import (
    LONGEST_RETRY,
    Reconciler,
    StatusWriter,
    arrival,
)
from malleo.controllers.kinds.elasticjob.children import NotCreated, Owned
from malleo.controllers.kinds.elasticjob.lifecycle import Lifecycle
from malleo.controllers.kinds.elasticjob.pods import Gang
from malleo.controllers.kinds.elasticjob.rescaling import Application
from malleo.controllers.pods.binding import Binding
from malleo.controllers.translate.pod_view import JobPod
from malleo.kube.batches import in_batches
from malleo.kube.resources import ELASTIC_JOBS, Resource
from malleo.runtimes import gpu, launched
from malleo.runtimes.catalog import RUNTIMES
from malleo.runtimes.job import LAUNCHER, Job
from malleo.runtimes.link import Link
from malleo.runtimes.protocol import Request
from malleo.runtimes.runtime import Runtime
from malleo.scheduling.devices.shared_gpu import memory_of
from malleo.scheduling.model.workload import PendingReason
from malleo.scheduling.state.cluster import Allocation


class JobReconciler(Reconciler):
    def __init__(self, context: Context, obj: Json, forget: Callable[[str], None]) -> None:
        super().__init__(context, f"{obj['metadata']['namespace']}/{obj['metadata']['name']}")
        self.status = JobStatus.read(obj)
        self.uid = obj["metadata"]["uid"]
        self._writer = StatusWriter(context.kube, ELASTIC_JOBS, obj)
        self.update(obj)
        self._forget = forget
        self._submitted = arrival(obj)
        self._owned = Owned(context.kube, context.mirror.pods)
        self._assessment = Assessment()
        self._refusal: PendingReason | None = None
        self._link: Link | None = None
        self._doubts = 0
        self._doubted_until = 0.0

    @property
    def job(self) -> Job:
        return self._runtime.job

    def update(self, obj: Json) -> bool:
        """Takes in the object, and says whether that was news."""
        meta = obj["metadata"]
        if meta["generation"] <= self.generation:
            return self._writer.is_overwritten(obj)
        spec = Spec.model_validate(obj["spec"])
        job = Job(meta["namespace"], meta["name"], meta["uid"], spec, user_of(obj))
        self._runtime: Runtime = RUNTIMES[job.spec.runtime](job, self._context.installation)
        self.generation = meta["generation"]
        self._reassess = True
        return True

    def setting_changed(self) -> None:
        if not self.status.phase.final:
            self._reassess = True
            self.wake()

    def close(self) -> None:
        super().close()
        self._drop_link()
        self._context.spawn(self._give_up_seats())

    async def _give_up_seats(self) -> None:
        async with self._lock:  # so that no pod is still on its way to one
            ledger = self._context.ledger
            if workload := ledger.workloads.get(self.job.uid):
                ledger.withdraw(workload, time.time() + LEAVING_SECONDS)
                self._context.ledger_changed()

    def _gone(self) -> None:
        self._forget(self.job.uid)

    def _stand_down(self) -> tuple[Resource, Json]:
        if workload := self._context.ledger.workloads.get(self.uid):
            self._context.ledger.withdraw(workload, None)
        self._drop_link()
        return self._writer.subject

    async def _reconcile(self) -> None:
        runtime, generation = as_proven(self._runtime, self.status), self.generation
        await self._assess(runtime)
        assessment = self._assessment
        if refusal := await self._try_companions(runtime):
            assessment = replace(assessment, obstacle=refusal)
        if self._closed:
            return

        # From here to the first await, the planner cannot run. What is decided here is stored
        # first, and then done, whatever the planner decides meanwhile.
        record = Record(self.status, time.time(), self.record_event)
        self.status.observed_generation = generation
        life = Lifecycle(
            runtime,
            self.status,
            self._submitted,
            assessment,
            self._pods(),
            Application(self._link.report, self._link.trouble) if self._link else Application(),
            self._refusal,
            self._context,
            record,
        )
        life.advance()
        self._refusal = None
        gang = life.gang if self.status.phase.holds_room else None
        planned = self._planned(gang) if gang else {}
        unwanted = unwanted_pods(life, gang)
        placeholders = placeholders_for(runtime, self._context.ledger)
        ttl = runtime.job.spec.ttl_seconds_after_finished
        ended = self.status.completion_time
        expired = ended is not None and ttl is not None and record.passed(ended, ttl)
        self._decided(record)

        await self._writer.store(self.status)
        self._ask_launcher(gang)
        await in_batches(self._owned.delete_pod(self.job, *each) for each in unwanted)
        if planned:
            await self._context.placeholders.make_way(self.job.namespace)
        await self._keep_placeholders(self.job.namespace, self.job.uid, placeholders)
        if planned:
            await self._create(runtime, planned)
        await self._owned.keep_budget(self.job, life.held, self._context.mirror.own_budgets)
        await in_batches(self._owned.free_node(self.job, pod) for pod in overstaying_pods(life))
        if self.status.phase.final:
            await self._wind_up(expired)

    async def _assess(self, runtime: Runtime) -> None:
        if (demand := self._assessment.demand) and demand.elastic != runtime.elastic:
            self._reassess = True
        phase = self.status.phase
        if phase.final:
            return
        if not self._assessment.exact:
            self._reassess |= not phase.holds_room or self._doubted_until <= time.time()
        if self._reassess:
            self._reassess = False
            try:
                self._assessment = await assess(runtime, self._context, self.status.priority)
            except Exception:
                self._reassess = True
                raise
            # No event announces a new ServiceAccount, or a webhook that is back.
            doubted = self._assessment.obstacle and not self._assessment.exact
            self._doubts = self._doubts + 1 if doubted else 0
            pause = min(0.25 * 2 ** min(self._doubts, 10), LONGEST_RETRY) if doubted else math.inf
            self._doubted_until = time.time() + pause
        if self._doubted_until < math.inf:
            self.wake(max(self._doubted_until - time.time(), 0.001))

    async def _try_companions(self, runtime: Runtime) -> PendingReason | None:
        """If they were refused once, they must exist before the job takes room again."""
        if self._owned.companions_refused and self.status.phase is Phase.PENDING:
            try:
                await self._owned.create_companions(runtime.job, runtime.companions())
            except NotCreated as refused:
                self.wake(LONGEST_RETRY)
                return refused.wait
        return None

    def _pods(self) -> list[JobPod]:
        return list(self._context.mirror.job_pods.of((self.job.namespace, self.job.name)).values())

    def _planned(self, gang: Gang) -> dict[int, Allocation]:
        """A pod that is being replaced keeps its name until it has gone."""
        if gang.workload.awaits_holder or gang.workload.tentative:
            return {}
        return {
            member: seat
            for member, seat in gang.workload.seats.items()
            if seat.pod is None and member < self.status.target_replicas and member not in gang.pods
        }

    async def _create(self, runtime: Runtime, planned: dict[int, Allocation]) -> None:
        job, owned, status = runtime.job, self._owned, self.status

        def binding(member: int) -> Binding:
            delegated = role_of(member) in self._assessment.delegated
            return Binding.DELEGATED if delegated else self._context.binding

        def pod(member: int, seat: Allocation) -> Json:
            built = runtime.pod(member, status.target_replicas)
            if seat.device:
                memory = memory_of(self._context.ledger.cluster, seat)
                gpu.assign(built, seat.device, memory, runtime.installation)
            return built

        try:
            if not owned.has_companions:
                await owned.create_companions(job, runtime.companions())
            await in_batches(
                owned.create_pod(job, pod(member, seat), status.run, seat, binding(member))
                for member, seat in planned.items()
                if not self._closed
            )
        except NotCreated as refused:
            self._refusal = refused.wait
            raise

    def _ask_launcher(self, gang: Gang | None) -> None:
        launcher = gang.pod(LAUNCHER) if gang else None
        if gang is None or launcher is None or launcher.address is None or self._closed:
            self._drop_link()
            return
        if self._link is None:
            token = launched.token(self.job, self._context.installation)
            self._link = Link(self._context.http, launcher.address, token, self.wake)
        if (hosts := gang.addresses(self.status.target_replicas)) is not None:
            self._link.ask(Request.model_validate({"epoch": self.status.epoch, "hosts": hosts}))

    async def _wind_up(self, expired: bool) -> None:
        job = self.job
        if expired:
            await self._context.kube.delete(ELASTIC_JOBS, job.namespace, job.name, job.uid)
            return
        for pod in self._pods():
            if (
                (pod.job_uid, pod.member) == (job.uid, LAUNCHER)
                and pod.busy
                and not pod.terminating
            ):
                await self._owned.stop_pod(job, pod)

    def record_event(self, reason: str, message: str, warning: bool = False) -> None:
        about = {**self.job.reference, "namespace": self.job.namespace}
        self._context.events.record(about, reason, message, warning)

    def _drop_link(self) -> None:
        if self._link is not None:
            self._link.close()
            self._link = None
