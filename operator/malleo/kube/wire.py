"""JSON as the API server sends it, which nests up to 10,000 levels and has lines of any length."""

import re
from collections.abc import AsyncIterable, AsyncIterator

import orjson

from malleo.api.objects import Json

MOST_LEVELS = 100
"""No valid pod is a fifth as deep. Python's libraries give up at between 255 and 1,024 levels."""

_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[\[\]{}]')


def loads(data: bytes) -> Json:
    """Cuts short an object that is nested too deeply, so that it spoils no list or watch."""
    try:
        value: Json = orjson.loads(data)
        orjson.dumps(value)  # orjson reads 1,024 levels, but writes only 255.
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        value = orjson.loads(_cut(data))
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
