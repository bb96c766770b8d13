"""Tells a lasting refusal to create or bind an object from an error that is worth a retry."""

import time

from malleo.api.objects import Json, controller
from malleo.kube.client import ApiError
from malleo.scheduling.model.reasons import PendingReason, Reason

QUOTA_LAG_SECONDS = 5
"""A quota's status goes on counting deleted pods for a moment."""


class Refused(Exception):
    """The server will not do something, and asking again at once would not help."""

    def __init__(self, name: str, pending: PendingReason) -> None:
        super().__init__(pending.message)
        self.name = name
        self.pending = pending


class ErrorClassifier:
    """One for each workload, since it remembers how long a quota has been in the way."""

    def __init__(self) -> None:
        self._over_quota_since: float | None = None

    def succeeded(self) -> None:
        self._over_quota_since = None

    def classify(self, name: str, error: ApiError) -> Exception:
        """Returns the error itself if the request should simply be repeated."""
        if error.exceeds_quota:
            self._over_quota_since = self._over_quota_since or time.monotonic()
            if time.monotonic() < self._over_quota_since + QUOTA_LAG_SECONDS:
                return error
            self._over_quota_since = None
            return Refused(name, PendingReason(Reason.QUOTA_EXCEEDED, str(error)))
        if error.transient or error.reason == "AlreadyExists":
            return error
        return Refused(name, PendingReason(Reason.INVALID_TEMPLATE, str(error)))


def require_same_owner(wanted: Json, stored: Json) -> None:
    """Raises unless the object that exists under the wanted name belongs to the wanted owner."""
    ours, theirs = controller(wanted) or {}, controller(stored) or {}
    kind, name = wanted["kind"], stored["metadata"]["name"]
    if theirs.get("uid") == ours["uid"]:
        return
    if (theirs.get("kind"), theirs.get("name")) == (ours["kind"], ours["name"]):
        raise ApiError(409, name_lingers(kind, name).message)
    raise Refused(name, name_taken(kind, name))


def name_taken(kind: str, name: str) -> PendingReason:
    message = f"the {kind} {name} exists and is not this job's: delete it, or rename the job"
    return PendingReason(Reason.INVALID_TEMPLATE, message)


def name_lingers(kind: str, name: str) -> PendingReason:
    message = f"the {kind} {name} of an earlier job of this name is yet to go"
    return PendingReason(Reason.WAITING_FOR_MEMBERS, message)
