from malleo.controllers.pods import refusals
from malleo.controllers.pods.refusals import ErrorClassifier, Refused
from malleo.kube.client import ApiError
from malleo.scheduling.model.reasons import Reason

FULL = ApiError(403, 'pods "a" is forbidden: exceeded quota: team, requested: pods=1', "Forbidden")


def test_a_full_quota_is_retried_for_as_long_as_its_status_may_lag(monkeypatch):
    errors = ErrorClassifier()
    assert errors.classify("a", FULL) is FULL
    monkeypatch.setattr(refusals, "QUOTA_LAG_SECONDS", 0)
    refusal = errors.classify("a", FULL)
    assert isinstance(refusal, Refused) and refusal.pending.reason is Reason.QUOTA_EXCEEDED
