import itertools

import pytest

from malleo.api.quantity import amount
from malleo.kube.client import ApiError
from malleo.kube.resources import Resource

MOST = 2**63 - 1
POD_TEMPLATES = Resource("v1", "podtemplates")


@pytest.mark.parametrize(
    ("resource", "quantity", "expected"),
    [
        ("cpu", 0.5, 500),
        ("cpu", "500m", 500),
        ("cpu", ".5", 500),
        ("cpu", 0.1, 100),
        ("limits.cpu", 2, 2000),
        ("cpu", "1n", 1),
        ("memory", "1.5Gi", 3 * 2**29),
        ("memory", 1e9, 10**9),
        ("memory", "1e9", 10**9),
        ("memory", "1E", 10**18),
        ("memory", "100m", 1),
    ],
)
def test_a_quantity_is_exact_and_rounded_up(resource, quantity, expected):
    assert amount(resource, quantity) == expected


@pytest.mark.parametrize(
    "quantity", ["", "1GB", "1,5", "1e", "1e3Ki", "inf", "\N{ARABIC-INDIC DIGIT ONE}", None]
)
def test_what_is_no_quantity_is_refused_by_name(quantity):
    with pytest.raises(ValueError, match="memory"):
        amount("memory", quantity)


@pytest.mark.parametrize(
    ("resource", "quantity", "expected"),
    [
        ("cpu", "9" * 400, MOST),
        ("memory", "9" * 1_000_000 + "Ei", MOST),
        ("memory", 10**5000, MOST),
        ("memory", 1e308, MOST),
        ("cpu", "1e400", MOST),
        ("cpu", "1e999999999", MOST),
        ("cpu", "-1e999999999", -MOST),
        ("cpu", "1e" + "9" * 5000, MOST),
        ("cpu", "1e-999999999", 1),
        ("cpu", "0e999999999", 0),
        ("memory", "1e" + "0" * 5000 + "3", 1000),
        ("memory", "0" * 5000 + "7", 7),
        ("memory", "1" + "0" * 5000 + "e-4999", 10),
        ("memory", "0." + "0" * 5000 + "1e5002", 10),
        ("memory", "1." + "0" * 1_000_000 + "1Ki", 1025),
        ("memory", "0." + "9" * 1_000_000 + "Ki", 1024),
        ("memory", str(MOST - 1), MOST - 1),
        ("memory", "8Ei", MOST),
        ("cpu", str(MOST // 1000), MOST // 1000 * 1000),
        ("cpu", str(MOST // 1000 + 1), MOST),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_quantity_of_any_size_is_exact_or_saturates(resource, quantity, expected):
    assert amount(resource, quantity) == expected


def test_a_long_text_that_is_no_quantity_is_not_quoted_whole():
    with pytest.raises(ValueError, match=r"^memory: '1{64}\.\.\.' is not a quantity$"):
        amount("memory", "1" * 1_000_000 + "GB")


async def test_what_the_api_server_accepts_has_the_amount_that_the_server_stores(kube, ns):
    numbers = "", ".", "+", "0", "+07", "1.", ".25", "1.0001", "1" * 400, "1.2.3"
    suffixes = "", "n", "m", "k", "K", "E", "Ki", "Ei", "e", "E2", "e+2", "e-400", "e400", "e1.5"
    accepted = 0
    for quantity in map("".join, itertools.product(numbers, suffixes)):
        main = {"name": "main", "image": "none", "resources": {"requests": {"cpu": quantity}}}
        metadata = {"name": "trial", "namespace": ns.name}
        body = {"metadata": metadata, "template": {"spec": {"containers": [main]}}}
        try:
            made = await kube.create(POD_TEMPLATES, body, dryRun="All")
        except ApiError as error:
            assert "cannot be handled as a PodTemplate" in str(error)
            continue
        stored = made["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"]
        assert amount("cpu", quantity) == amount("cpu", stored), quantity
        accepted += 1
    assert accepted > 70
