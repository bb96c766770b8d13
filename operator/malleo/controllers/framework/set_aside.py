"""The objects that the operator has failed to handle. It says so, and goes on with the others."""

import logging
from collections import Counter
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime

from malleo.api.model import SET_ASIDE, Condition, printable
from malleo.api.objects import Json
from malleo.kube.client import ApiError, Client
from malleo.kube.events import Recorder
from malleo.kube.lease import LeaseLost
from malleo.kube.resources import ELASTIC_JOBS, POD_GROUPS, QUEUES, SHARE_PODS, Resource

log = logging.getLogger(__name__)

KINDS = ELASTIC_JOBS, POD_GROUPS, SHARE_PODS, QUEUES
"""Those whose status is the operator's, and gets the condition."""

READING, ACTING = "reading", "acting"

PlannerFaults = dict[str, tuple[int, BaseException]]
"""By a workload's UID: the generation that the planner failed on, and how."""


class SetAside:
    def __init__(
        self,
        kube: Client,
        events: Recorder,
        spawn: Callable[[Coroutine[None, None, None]], None],
        planner_faults: PlannerFaults,
    ) -> None:
        self.planner_faults = planner_faults
        """They outlast the controller, which starts afresh after each."""
        self._kube = kube
        self._events = events
        self._spawn = spawn
        self._objects: dict[tuple[str, str], tuple[str, str]] = {}
        """The kind and the cause, by UID and step."""

    def __contains__(self, uid: str) -> bool:
        return (uid, READING) in self._objects

    def counts(self) -> Counter[str]:
        return Counter({uid: kind for (uid, _), (kind, _) in self._objects.items()}.values())

    def note(
        self, resource: Resource, obj: Json, error: BaseException | None, step: str = READING
    ) -> None:
        """Takes the outcome of one step with an object. Its next status drops the condition."""
        meta = obj["metadata"]
        key = meta["uid"], step
        if error is None:
            self._objects.pop(key, None)
            return
        cause = printable(f"{type(error).__name__}: {error}")
        if self._objects.get(key) == (resource.kind, cause):
            return
        self._objects[key] = resource.kind, cause
        log.error("cannot handle the %s %s", resource.kind, meta["name"], exc_info=error)
        identity = {each: meta[each] for each in ("namespace", "name", "uid") if each in meta}
        typed = {"apiVersion": resource.api_version, "kind": resource.kind}
        message = f"the operator cannot handle it ({cause})"
        self._events.record(typed | identity, SET_ASIDE, message, warning=True)
        if resource in KINDS:
            self._spawn(self._mark(resource, {**typed, "metadata": identity}, message))

    async def _mark(self, resource: Resource, obj: Json, message: str) -> None:
        """The rest of the status is left alone, since that may be what cannot be read."""
        condition = Condition(
            type=SET_ASIDE,
            status="True",
            reason=SET_ASIDE,
            message=printable(message),
            last_transition_time=datetime.now(UTC).replace(microsecond=0),
        )
        body = {**obj, "status": {"conditions": [condition.to_json()]}}
        try:
            await self._kube.apply_status(resource, body, "malleo-set-aside")
        except (ApiError, LeaseLost) as error:
            log.warning("marking the %s %s: %s", resource.kind, obj["metadata"]["name"], error)
