"""What the API server itself refuses of a Queue, by the generated CRD."""

import pytest

from malleo.api import crds
from malleo.api.objects import API_VERSION
from malleo.api.quantity import PATTERN
from malleo.api.queue import MAX_RESOURCES
from malleo.kube.resources import QUEUES

# As many as a Queue may have, with names as long as a resource's may be.
NAMES = [f"{'d' * 253}/{'n' * 61}{number:02}" for number in range(MAX_RESOURCES)]


def try_queue(kube, **spec):
    queue = {"apiVersion": API_VERSION, "kind": "Queue", "metadata": {"name": "q"}, "spec": spec}
    return kube.create(QUEUES, queue, dryRun="All")


@pytest.mark.parametrize(
    ("guarantee", "limit"),
    [
        ({"cpu": 2}, {"cpu": "2000m"}),
        ({"cpu": "500m", "memory": "1G"}, {"cpu": 1, "memory": "1Gi"}),
        ({"cpu": 8}, {"memory": 1}),
        ({}, {"cpu": 1}),
        (dict.fromkeys(NAMES, "9" * 32), dict.fromkeys(NAMES, "1e99")),
    ],
)
async def test_a_limit_that_covers_the_guarantee_is_accepted(kube, guarantee, limit):
    assert (await try_queue(kube, guarantee=guarantee, limit=limit))["spec"]["limit"] == limit


async def test_a_limit_below_the_guarantee_is_refused_whichever_resource_it_is_of(kube, ns):
    enough = dict.fromkeys(NAMES, 2)
    for name in NAMES:
        queue = try_queue(kube, guarantee=enough, limit={**enough, name: "1999m"})
        refusal = await ns.refusal(queue)
        assert "spec.limit" in refusal and refusal.count("must not be below the guarantee") == 1


@pytest.mark.parametrize("quantity", ["1" * 33, "1e100", "-1", -1, "1GB", 0.5])
async def test_a_bad_quantity_is_refused_by_field(kube, ns, quantity):
    assert "spec.limit.cpu" in await ns.refusal(try_queue(kube, limit={"cpu": quantity}))


def test_every_quantity_in_a_schema_has_a_bounded_length():
    def quantities(schema):
        if schema.get("x-kubernetes-int-or-string") or schema.get("pattern") == PATTERN:
            yield schema
        inner = (schema[key] for key in ("items", "additionalProperties") if key in schema)
        for each in (*schema.get("properties", {}).values(), *inner):
            yield from quantities(each)

    versions = (version for crd in crds.definitions() for version in crd["spec"]["versions"])
    found = [q for version in versions for q in quantities(version["schema"]["openAPIV3Schema"])]
    assert found and all("maxLength" in schema for schema in found)
