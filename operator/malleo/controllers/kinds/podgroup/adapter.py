"""Brings one gang's members in line with its life cycle."""

import time
from collections.abc import Callable
from functools import partial
from itertools import islice

from malleo.api.objects import API_VERSION, Json, user_of
from malleo.api.podgroup import GroupPhase, GroupSpec, GroupStatus
from malleo.controllers.framework.dependencies import Context
from malleo.controllers.framework.step import AFTER_REFUSAL, Record, is_warning
from malleo.controllers.framework.workqueue import Reconciler, StatusWriter, arrival
from malleo.controllers.kinds.podgroup.lifecycle import Lifecycle
from malleo.controllers.makers import Maker
from malleo.controllers.members import GangKey, Member, Spot
from malleo.controllers.podgroup.seating import Seating
from malleo.controllers.pods import writer as writes
from malleo.controllers.pods.autoscaler_placeholders import MOST, Stencil, Wanted
from malleo.controllers.pods.dry_run import exceeds_quota
from malleo.kube.batches import in_batches
from malleo.kube.client import ApiError
from malleo.kube.resources import POD_GROUPS, PODS, SHARE_PODS, Resource
from malleo.runtimes import gpu
from malleo.scheduling.model.workload import PendingReason, Reason

FIRST_WORD_SECONDS = 1
NEW_NUMBERS_SECONDS = 10
"""Each member that arrives changes the numbers for all, so pods are told of that only so often."""

ALONE = GroupSpec(min_member=1)
_WORTH_TELLING_ONE = ("Preempting", "Preempted", "HolderFailed")
"""The Events that a gang of one passes on to its member."""


class GangReconciler(Reconciler):
    """It lasts as long as there is a PodGroup of its name, or a pod that names one."""

    def __init__(self, context: Context, key: GangKey, retire: Callable[[GangKey], None]) -> None:
        super().__init__(context, f"{key.namespace}/{key.group}")
        self.key = key
        self.uid = key.uid
        self.status = GroupStatus()
        self.writer: StatusWriter | None = None
        self._retire = retire
        self._spec = ALONE if key.lone_pod else None
        self._seating = Seating(context.ledger, self.uid, self.name)
        self._binding: dict[str, Spot] = {}
        # Members that are bound or evicted, though the watch may not show it yet.
        self._sent: set[str] = set()
        self._evicted: set[str] = set()
        self._told: dict[str, tuple[PendingReason, float]] = {}
        self._waiting_since: dict[str, float] = {}

    def update(self, obj: Json) -> bool:
        """Takes in the PodGroup, and says whether that was news."""
        meta = obj["metadata"]
        is_new = self.writer is None or self.writer.uid != meta["uid"]
        if self.writer and not is_new and meta["generation"] <= self.generation:
            return self.writer.is_overwritten(obj)
        self._spec = GroupSpec.model_validate(obj["spec"])
        self.generation = meta["generation"]
        self._seating.user = user_of(obj)
        if is_new:
            self.status = GroupStatus.read(obj)
            self.writer = StatusWriter(self._context.kube, POD_GROUPS, obj)
            self._seating.submitted = arrival(obj)
        return True

    def remove_group(self) -> None:
        """Members that run go on running."""
        self._spec, self.writer, self.status = None, None, GroupStatus()
        self._take_back()
        self.wake()

    _gone = remove_group

    def _stand_down(self) -> tuple[Resource, Json]:
        self._seating.ask_for_nothing()
        self._seating.vacate(None)
        for uid in self._binding.keys() - self._sent:
            del self._binding[uid]
            self._context.ledger.forget(uid)
        if self.writer:
            return self.writer.subject
        key, is_share = self.key, self._maker(self.key.lone_pod)
        resource = SHARE_PODS if is_share else PODS if key.lone_pod else POD_GROUPS
        uid = key.lone_pod or key.uid
        return resource, {"namespace": key.namespace, "name": key.group, "uid": uid}

    def record_event(self, reason: str, message: str, warning: bool = False) -> None:
        key = self.key
        if self.writer:
            about = {"apiVersion": API_VERSION, "kind": "PodGroup", "uid": self.writer.uid}
            about |= {"namespace": key.namespace, "name": key.group}
            self._context.events.record(about, reason, message, warning)
        elif maker := self._maker(key.lone_pod):
            if reason in _WORTH_TELLING_ONE:
                maker.record_event(reason, message, warning)
        elif key.lone_pod and reason in _WORTH_TELLING_ONE:
            self._pod_event(key.lone_pod, key.group, reason, message, warning)

    async def _reconcile(self) -> None:
        context, namespace = self._context, self.key.namespace
        members = context.mirror.members.of(self.key).copy() if context.serves(self.key) else {}
        if self.key.lone_pod and members and not self._seating.submitted:
            self._seating.submitted = min(member.created for member in members.values())
        if maker := self._maker(self.key.lone_pod):
            self._spec, self._seating.user = maker.alone, maker.user
        if self._seating.user is None:
            labelled = (user_of(member.manifest) for member in members.values() if member.manifest)
            self._seating.user = next(labelled, None)
        status, writer = self.status, self.writer
        status.observed_generation = self.generation
        record = Record(status, time.time(), self.record_event)
        life = Lifecycle(
            self.key,
            self._spec,
            status,
            list(members.values()),
            self._binding,
            self._seating,
            context.ledger,
            context.mirror,
            record,
        )
        life.advance()
        news = self._news(life.waits, record)
        self._decided(record)
        if not members and writer is None:
            self._retire(self.key)
            return

        self._sent &= self._binding.keys()
        self._evicted &= set(status.evicting)
        unbound = [(members[u], spot) for u, spot in self._binding.items() if u not in self._sent]
        doomed = [members[uid] for uid in status.evicting if uid not in self._evicted]
        if writer:
            await writer.store(status)
        if any(not member.exists for member, _ in unbound):
            await context.placeholders.make_way(namespace)
        if writer:
            await self._keep_placeholders(
                namespace, writer.uid, self._placeholders(life, writer.uid)
            )
        await in_batches(self._place(member, spot) for member, spot in unbound)
        await in_batches(self._tell(members[uid], wait) for uid, wait in news.items())
        await in_batches(self._evict(namespace, member) for member in doomed)

    def _placeholders(self, life: Lifecycle, uid: str) -> Wanted:
        owner = {"apiVersion": API_VERSION, "kind": "PodGroup", "name": self.key.group, "uid": uid}
        stencil, wanted = Stencil(owner, life.topology), dict[str, Callable[[], Json]]()
        hidden = (member for member in life.unmet if member.is_hidden)
        for number, member in enumerate(islice(hidden, MOST)):
            name = f"{self.key.group[:200].rstrip('.-')}-wanted-{member.uid[:13]}"
            wanted[name] = partial(stencil.copy_of, member.manifest or {}, name, number)
        return wanted

    async def _place(self, member: Member, spot: Spot) -> None:
        try:
            if member.exists:
                await self._bind(member, spot)
            elif maker := self._maker(member.uid):
                await maker.make(spot)
        except ApiError as error:
            moot = member.exists and error.moot  # the watch will say
            if error.transient and not moot:
                raise
            if not moot:
                self._turn_back(member, error)
                return
        self._sent.add(member.uid)

    async def _bind(self, member: Member, spot: Spot) -> None:
        context, annotations = self._context, {}
        assert member.manifest is not None
        if spot.device:
            annotations = gpu.assignment(spot.device, spot.memory, context.installation)
        await writes.place(context.kube, self.key.namespace, member, spot.node, annotations)
        if spot.device and not gpu.is_equipped(member.manifest["spec"]):
            message = f"it has no init container {gpu.NAME}, so its share is not enforced"
            self._pod_event(member.uid, member.name, "NotEquipped", message, warning=True)

    def _turn_back(self, member: Member, error: ApiError) -> None:
        del self._binding[member.uid]
        self._context.ledger.forget(member.uid)
        record = Record(self.status, time.time(), self.record_event)
        record.setback(AFTER_REFUSAL)
        reason = Reason.QUOTA_EXCEEDED if exceeds_quota(error) else Reason.INVALID_TEMPLATE
        wait = PendingReason(reason, f"{member.name} cannot be placed: {error}")
        if self.status.phase is GroupPhase.RUNNING and not self.key.lone_pod:
            record.event(wait.reason, wait.message, warning=True)
        else:
            record.wait(wait)
        self.wake()

    async def _evict(self, namespace: str, member: Member) -> None:
        await writes.evict(self._context.kube, namespace, member)
        self._evicted.add(member.uid)

    def _news(
        self, waits: dict[str, PendingReason | None], record: Record
    ) -> dict[str, PendingReason]:
        """What waiting members should be told now. Those that start at once are told nothing."""
        self._told = {uid: told for uid, told in self._told.items() if uid in waits}
        self._waiting_since = {uid: self._waiting_since.get(uid, record.now) for uid in waits}
        news = {}
        for uid, wait in waits.items():
            last, when = self._told.get(uid, (None, self._waiting_since[uid]))
            if wait and wait != last:
                same = last is not None and last.reason is wait.reason
                if record.passed(when, NEW_NUMBERS_SECONDS if same else FIRST_WORD_SECONDS):
                    news[uid] = wait
        return news

    async def _tell(self, member: Member, wait: PendingReason) -> None:
        last = self._told.get(member.uid)
        self._told[member.uid] = wait, time.time()
        if not member.exists:
            if maker := self._maker(member.uid):
                maker.explain(wait)
            return
        if last is None or last[0].reason is not wait.reason:
            self._pod_event(member.uid, member.name, wait.reason, wait.message, is_warning(wait))
        await writes.explain(self._context.kube, self.key.namespace, member, wait)

    def _maker(self, uid: str) -> Maker | None:
        return self._context.makers.get((self.key.namespace, uid))

    def _pod_event(self, uid: str, name: str, reason: str, message: str, warning: bool) -> None:
        about = {"apiVersion": "v1", "kind": "Pod", "namespace": self.key.namespace}
        self._context.events.record({**about, "name": name, "uid": uid}, reason, message, warning)
