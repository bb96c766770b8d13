import pytest

from malleo.controllers.cache.node_loss import NodeLoss

NOW = 10_000


def cluster(ready, failed):
    """Nodes that have been ready, and not ready, since those times."""
    loss = NodeLoss(30)
    for number, since in enumerate(ready):
        loss.see(f"ready-{number}", True, since, NOW)
    for number, since in enumerate(failed):
        loss.see(f"failed-{number}", False, since, NOW)
    return loss


@pytest.mark.parametrize(
    ("ready", "failed", "lost_at"),
    [
        ([1, 1, 1], [9900], 9930),
        ([1, 1], [9900, 9900], 9930),
        ([1, 1], [9900, 9900, 9950], None),
        ([], [9900], None),
        ([1, 1], [9900, 100, 100, 100], 9930),
        ([1, 9980, 9990], [9900, 9900, 9900], 9990 + 30),
        ([1, 1, 9990], [9900], 9930),
        ([1], [0], NOW + 30),
        ([1], [10**11], NOW + 30),
    ],
    ids=[
        "one of many",
        "exactly half",
        "more than half",
        "the only one",
        "beside others that are long dead",
        "once half are back",
        "beside a new node",
        "with no time",
        "with a time in the future",
    ],
)
def test_when_a_nodes_pods_are_given_up(ready, failed, lost_at):
    loss = cluster(ready, failed)
    assert loss.has_outage == (lost_at is None)
    if lost_at is None:
        assert loss.lost_at("failed-0", 10**6) > 10**6
    else:
        assert loss.lost_at("failed-0", NOW) == lost_at
