"""How long a pod that cannot start is waited for, by the kubelet's and containerd's messages."""

import math
import time

import pytest

from malleo.api.objects import API_VERSION
from malleo.controllers.translate import pod_view

IMAGE = "example.com/denied/app:429"
FAILED = f'failed to pull and unpack image "{IMAGE}": failed to resolve reference "{IMAGE}": '
BACK_OFF = "ImagePullBackOff", f'Back-off pulling image "{IMAGE}"'
THROTTLED = "ErrImagePull", "pull QPS exceeded"
MISSING = "ErrImagePull", f"{FAILED}{IMAGE}: not found"
UNREACHABLE = "ErrImagePull", f"{FAILED}dial tcp 192.0.2.1:443: i/o timeout"


def pod(reason, message):
    owner = {"apiVersion": API_VERSION, "kind": "ElasticJob", "name": "job", "uid": "j"}
    main = {
        "name": "main",
        "image": IMAGE,
        "state": {"waiting": {"reason": reason, "message": message}},
    }
    metadata = {
        "name": "job-worker-0",
        "namespace": "team",
        "uid": "p",
        "creationTimestamp": "2020-01-01T00:00:00Z",
        "annotations": {"malleo.dev/run": "0"},
        "ownerReferences": [{**owner, "controller": True}],
    }
    return {"metadata": metadata, "spec": {}, "status": {"containerStatuses": [main]}}


@pytest.mark.parametrize(
    ("states", "given_up_at"),
    [
        ([THROTTLED, BACK_OFF, THROTTLED, BACK_OFF], math.inf),
        ([("ImagePullBackOff", f"{BACK_OFF[1]}: ErrImagePull: pull QPS exceeded")], math.inf),
        (
            [("ErrImagePull", f"{FAILED}429 Too Many Requests - Server message: toomanyrequests")],
            math.inf,
        ),
        ([MISSING, BACK_OFF, MISSING], 10),
        ([THROTTLED, BACK_OFF, MISSING], 2 + 10),
        ([("InvalidImageName", "Failed to apply default image tag")], 10),
        ([("CreateContainerConfigError", 'secret "db" not found')], 10),
        ([("CreateContainerConfigError", "failed to sync secret cache: timed out")], 60),
        ([UNREACHABLE, BACK_OFF, UNREACHABLE], 60),
        ([UNREACHABLE, ("ContainerCreating", ""), UNREACHABLE], 2 + 60),
        ([BACK_OFF], 60),
    ],
)
def test_only_a_lasting_error_ends_the_wait(states, given_up_at, monkeypatch):
    seen = None
    for second, state in enumerate(states):
        monkeypatch.setattr(time, "time", lambda second=second: second)
        seen = pod_view.parse(pod(*state), seen)
    assert seen.give_up_at == given_up_at
