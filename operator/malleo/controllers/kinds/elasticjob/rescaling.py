"""A rescale, from the planner's decision until the last pod has come or gone.

    decided ──► new workers run ──► application is asked ──► it confirms ──► surplus workers go

A request cannot be withdrawn, so calling a rescale off is itself a request, for the old size. No
worker goes until the application has confirmed the newest one.
"""

from dataclasses import dataclass, replace

from malleo.api.elasticjob import Spec
from malleo.api.jobstatus import KEPT_RESCALES, Cause, JobStatus, Phase, Rescale, Stage
from malleo.api.model import printable
from malleo.controllers import metrics
from malleo.controllers.framework.step import (
    AFTER_LOSS,
    AFTER_STALL,
    RECHECK_SECONDS,
    Record,
    workers,
)
from malleo.controllers.kinds.elasticjob.pods import Gang, Setback
from malleo.runtimes.protocol import Report
from malleo.scheduling.model.workload import PendingReason, Reason
from malleo.scheduling.state.ledger import Ledger

MOST_STAGES = 10


@dataclass(frozen=True, slots=True)
class Application:
    """What is known of the program behind a launcher."""

    report: Report | None = None
    trouble: str | None = None

    def confirmed(self, epoch: int) -> bool:
        return self.report is not None and self.report.epoch == epoch

    def refusal(self, epoch: int) -> str:
        """Why it will never carry out that request, if it has said so."""
        report = self.report
        return printable(report.refusal) if report and report.requested_epoch == epoch else ""

    @property
    def holdup(self) -> str:
        detail = self.report.detail if self.report else None
        return self.trouble or detail or "waiting for the launcher"


class Rescaling:
    def __init__(
        self,
        spec: Spec,
        status: JobStatus,
        record: Record,
        gang: Gang,
        ledger: Ledger,
        application: Application,
    ) -> None:
        self._spec = spec
        self._record = record
        self._status = status
        self._gang = gang
        self._ledger = ledger
        self._application = application

    def begin(self, size: int, cause: Cause, beneficiary: str | None = None) -> None:
        status = self._status
        old = size_in_use(status.target_replicas, status.rescale)
        status.rescale = Rescale(
            from_replicas=old,
            to_replicas=size,
            cause=cause,
            beneficiary=beneficiary,
            start_time=self._record.time,
        )
        status.phase, status.target_replicas = Phase.RESCALING, size
        status.epoch += 1
        self._gang.workload.settled_at = None
        self._record.event(_direction(status.rescale), _describe(status.rescale))

    def advance(self, rescale: Rescale, refusal: PendingReason | None) -> bool:
        """Whether it is over."""
        record, size = self._record, self._status.target_replicas
        message = _describe(rescale)
        if rescale.confirm_time is None and (holdup := self._confirm(rescale, refusal)):
            if self._status.target_replicas != size:
                return self.advance(rescale, None)
            if record.passed(rescale.start_time, 5):  # quicker steps are not worth a write each
                message += f": {holdup}"
        if rescale.confirm_time is not None:
            surplus = [member for member in self._gang.workload.seats if member >= size]
            self._gang.release(surplus, record.now)
            record.passed(record.now, RECHECK_SECONDS)  # their nodes may die
            if rescale.stops or all(member < size for member in self._gang.pods):
                self._end(rescale)
                return True
        record.condition("Rescaling", True, _direction(rescale), message)
        return False

    def _confirm(self, rescale: Rescale, refusal: PendingReason | None) -> str | None:
        """Notes the application's confirmation, or says what that waits for."""
        record, status, application = self._record, self._status, self._application
        size = status.target_replicas
        if size > rescale.from_replicas:
            if setback := self._growth_setback(rescale, refusal):
                self._call_off(rescale, setback.message, setback.pause)
                return setback.message
            if holdup := self._gang.holdup(size):
                return holdup
        rescale.request_time = rescale.request_time or record.time
        if self._spec.launcher and not application.confirmed(status.epoch):
            if (why := application.refusal(status.epoch)) and not (
                rescale.failure or rescale.stops
            ):
                self._ask_no_more("Refused", why)
                self._call_off(rescale, why, AFTER_LOSS)
                return why
            timeout: float = self._spec.rescale_timeout_seconds
            if rescale.beneficiary and rescale.failure is None:
                timeout = self._gang.save_timeout(rescale.request_time)
            if rescale.failure is None and record.passed(rescale.request_time, timeout):
                why = (
                    f"the application did not confirm within {timeout:.0f} s: {application.holdup}"
                )
                if not rescale.stops:
                    self._call_off(rescale, why, AFTER_STALL)
                    return why
                rescale.failure, rescale.confirm_time = why, record.time
            return application.holdup
        rescale.confirm_time = record.time
        if application.report:
            stages = list(application.report.stages.items())[:MOST_STAGES]
            rescale.stages = [Stage(name=n[:63], seconds=round(s, 3)) for n, s in stages]
            if unsaved := printable(application.report.unsaved):
                rescale.failure, rescale.saved = unsaved, False
                self._ask_no_more("SaveFailed", unsaved)
                record.event("SaveFailed", _describe(rescale), warning=True)
        return None

    def _ask_no_more(self, reason: str, why: str) -> None:
        workload, message = self._gang.workload, f"{why}; it is not asked to rescale or save again"
        self._record.condition("Rescalable", False, reason, message)
        self._ledger.amend(workload, replace(workload.demand, elastic=False))

    def _growth_setback(self, rescale: Rescale, refusal: PendingReason | None) -> Setback | None:
        size, timeout = rescale.to_replicas, self._spec.start_timeout_seconds
        for casualty in self._gang.casualties(size) if self._spec.launcher else ():
            return Setback(Reason.WAITING_FOR_MEMBERS, casualty.story, AFTER_LOSS)
        if (holdup := self._gang.holdup(size)) and self._record.passed(rescale.start_time, timeout):
            return Setback(Reason.WAITING_FOR_MEMBERS, f"after {timeout} s, {holdup}", AFTER_STALL)
        return self._gang.setback(size, refusal, self._record)

    def _call_off(self, rescale: Rescale, why: str, pause: float) -> None:
        rescale.failure = why
        self._status.target_replicas = rescale.from_replicas
        self._status.epoch += 1
        self._ledger.revert(self._gang.workload, rescale.from_replicas)
        self._record.setback(pause)
        self._record.event("RescaleFailed", _describe(rescale), warning=True)

    def _end(self, rescale: Rescale) -> None:
        record, status = self._record, self._status
        seconds = (record.time - rescale.start_time).total_seconds()
        rescale.duration_seconds = round(seconds, 3)
        status.rescale, status.rescales = None, [*status.rescales, rescale][-KEPT_RESCALES:]
        outcome = "Failed" if rescale.failure else "Rescaled"
        message = _describe(rescale)
        if not rescale.failure:
            status.setbacks = 0
            message += f" took {seconds:.1f} s"
            record.event("Rescaled", message)
        record.condition("Rescaling", False, outcome, message)
        metrics.RESCALES.labels(rescale.cause, outcome).observe(seconds)


def size_in_use(target: int, rescale: Rescale | None) -> int:
    """The number of workers that the application may be running on for all that is known."""
    return rescale.from_replicas if rescale and rescale.confirm_time is None else target


def _direction(rescale: Rescale) -> str:
    if rescale.failure and rescale.saved is None:
        return "Reverting"
    if rescale.stops:
        return "Saving"
    return "Growing" if rescale.to_replicas > rescale.from_replicas else "Shrinking"


def _describe(rescale: Rescale) -> str:
    verb = "growing" if rescale.to_replicas > rescale.from_replicas else "shrinking"
    text = f"{verb} from {rescale.from_replicas} to {workers(rescale.to_replicas)}"
    if rescale.stops:
        text = "saving and stopping"
    if rescale.beneficiary:
        text += f" for {rescale.beneficiary}"
    if rescale.cause == "Evacuate":
        text += " to leave a node"
    if rescale.saved is False:
        return f"{text} has lost the work since the program's last checkpoint ({rescale.failure})"
    return f"{text} was called off ({rescale.failure})" if rescale.failure else text
