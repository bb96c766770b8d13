"""JSON as the API server sends it, which nests up to 10,000 levels and has lines of any length."""

import re
from collections.abc import AsyncIterable, AsyncIterator

import orjson

from malleo.api.objects import Json

MOST_LEVELS = 100
"""No valid pod is a fifth as deep. Python's libraries give up at between 255 and 1,024 levels."""

_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[\[\]{}]')


def loads(data: bytes) -> Json:
    """One object that is too deep to parse is cut short, so that it spoils no list or watch."""
    try:
        value: Json = orjson.loads(data)
    except orjson.JSONDecodeError:
        value = orjson.loads(_cut(data))
    return value


def shallow(value: object, levels: int = MOST_LEVELS) -> object:
    """A copy with None in place of whatever is nested deeper."""
    if isinstance(value, dict):
        return {key: shallow(each, levels - 1) for key, each in value.items()} if levels else None
    if isinstance(value, list):
        return [shallow(each, levels - 1) for each in value] if levels else None
    return value


async def lines(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    """A last line without an end is dropped: the connection broke in the middle of an event."""
    begun: list[bytes] = []
    async for chunk in chunks:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield b"".join([*begun, end])
            begun.clear()
        begun.append(rest)


def _cut(data: bytes) -> bytes:
    kept, start, level = list[bytes](), 0, 0
    for token in _TOKEN.finditer(data):
        if token[0] in (b"{", b"["):
            level += 1
            if level == MOST_LEVELS + 1:
                kept += data[start : token.start()], b"null"
        elif token[0] in (b"}", b"]"):
            level -= 1
            if level == MOST_LEVELS:
                start = token.end()
    return b"".join([*kept, data[start:]])
