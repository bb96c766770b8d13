"""Changes a valid object at random places. It knows Kubernetes' types, not Malleo's code."""

import copy
import re

from orjson import Fragment

QUANTITIES = [
    "0",
    "1n",
    "0.0001",
    "1e18",
    "8Ei",
    "1e400",
    "1e-400",
    "9" * 400,
    "1" + "0" * 5000,
    "+.5",
]
TIMES = [
    "0000-01-01T00:00:00Z",
    "0001-01-01T00:00:00+14:00",
    "1969-12-31T23:59:59Z",
    "1970-01-01T00:00:00Z",
    "2016-12-31T23:59:59.999999999Z",
    "2262-04-12T00:00:00Z",
    "9999-12-31T23:59:59Z",
    "9999-12-31T23:59:59-14:00",
]
TEXTS = [
    *("", " ", "0", "-1", "nan", "inf", "1e999", "٣", "²", "True", "a" * 63, "a" * 253, "a,b c"),
    *("\x1b[2J\x00\n", '"}]\\', "%s{0}$(X)", "💥" * 100, "9" * 5000, "x " * 50_000, "<" * 200_000),
]
NUMBERS = [0, 1, -1, 2, 100, 9999, 10_000, 10**9, 2**31 - 1, -(2**31), 2**53 + 1, 2**63 - 1]
FRACTIONS = [0.0, 5e-324, 1e-9, 0.001, 0.999999, 1.0, 1e308, -1e308]
LENGTHS = [2, 50, 1500]
DEPTHS = [90, 250, 260, 1100, 4000]

_QUANTITY = re.compile(r"\d+(m|Mi|Gi)?")
_TIME = re.compile(r"\d{4}-\d\d-\d\dT.*")


def made_odd(value, random, changes):
    value = copy.deepcopy(value)
    for _ in range(changes):
        if places := list(_places(value)):
            parent, key = random.choice(places)
            if random.random() < 0.2:
                del parent[key]
            else:
                parent[key] = _odd(parent[key], random)
    return value


def nested(depth):
    return Fragment('{"f:a":' * depth + "{}" + "}" * depth)


def _places(value):
    if isinstance(value, dict | list) and len(value) < LENGTHS[1]:
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def _odd(value, random):
    pick = random.choice
    if random.random() < 0.1:
        return pick([None, "", 0, True, [], {}, [None], nested(pick(DEPTHS))])
    match value:
        case bool():
            return not value
        case int():
            return pick(NUMBERS)
        case float():
            return pick(FRACTIONS)
        case str() if _TIME.fullmatch(value):
            return pick(TIMES)
        case str() if _QUANTITY.fullmatch(value):
            return pick(QUANTITIES)
        case str():
            return pick(TEXTS)
        case [first, *_] if random.random() < 0.6:
            return [_numbered(first, number) for number in range(pick(LENGTHS))]
        case dict() if value and random.random() < 0.4:
            first = next(iter(value.values()))
            return value | {f"example.com/n{number}": first for number in range(pick(LENGTHS))}
        case dict() if random.random() < 0.5:
            return value | {"deep": nested(pick(DEPTHS))}
    return [] if isinstance(value, list) else {}


def _numbered(item, number):
    """Most lists want their items to differ in one of these."""
    if not isinstance(item, dict):
        return item
    names = {key: f"n{number}" for key in ("name", "key", "type", "uuid") if key in item}
    ports = {key: 1 + number for key in ("hostPort", "containerPort") if key in item}
    return item | names | ports
