"""Receives the body of a request, and reads JSON, within the limits."""

from __future__ import annotations

import asyncio
import json
import math
import re
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive

from trivet.serve.failures import Failure
from trivet.serve.limits import Limits
from trivet.serve.service import service_of

_SMALL = 64 << 10
"""Bytes that take less time to parse than to hand to a thread."""
_PAUSING: dict[str, Any] = {
    "parse_int": lambda text: int(text),
    "parse_float": lambda text: float(text),
}
"""The parser holds the GIL except in a function of Python's. Other values are limited instead."""
_SLOWEST = 50_000
"""Bytes a second. A body that trickles in more slowly runs out of time."""
WINDOWS = {"gzip": 16 + zlib.MAX_WBITS, "x-gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_NO_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))
_ESCAPED_SURROGATE, _SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]"), re.compile("[\ud800-\udfff]")


async def received(
    headers: Headers, receive: Receive, limits: Limits, take: Callable[[int], None]
) -> bytes:
    """The whole body, inflated. `take` is told of each part before it is kept."""
    _check_size(int(headers.get("content-length", 0)), limits)
    inflater, parts, sent, kept = _Inflater.of(headers), list[bytes](), 0, 0
    clock, more = asyncio.get_running_loop().time, True
    start = clock()
    while more:
        try:
            async with asyncio.timeout_at(limits.patience + min(clock(), start + sent / _SLOWEST)):
                message = await receive()
        except TimeoutError:
            raise Failure(
                408, f"the body came too slowly: {sent:,} bytes in {clock() - start:.0f} seconds."
            ) from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        part, more = message.get("body", b""), message.get("more_body", False)
        _check_size(sent := sent + len(part), limits)
        if inflater:
            part = await asyncio.to_thread(inflater.inflated, part, limits.body - kept + 1)
        _check_size(kept := kept + len(part), limits, "inflated body")
        take(len(part))
        parts.append(part)
    if inflater:
        inflater.finish()
    return b"".join(parts)


async def read_json(request: Request) -> dict[str, Any]:
    body, limits = await request.body(), service_of(request).limits
    if len(body) <= _SMALL:
        return parsed(body, limits)
    return await asyncio.to_thread(parsed, body, limits)


def parsed(body: bytes, limits: Limits, *, finite: bool = True) -> dict[str, Any]:
    """A JSON object, all of whose strings are text. With `finite`, NaN and Infinity are refused."""
    _check_structure(body, limits)
    constants: set[str] = set()

    def constant(word: str) -> float:
        constants.add(word)
        return float(word)

    hooks = _PAUSING if len(body) > _SMALL else {}
    try:
        document = json.loads(body.decode("utf-8-sig"), parse_constant=constant, **hooks)
    except (json.JSONDecodeError, UnicodeError) as error:
        raise Failure(400, f"the body is not JSON in UTF-8: {error}.", "body") from None
    except ValueError:
        raise Failure(400, "the body has an integer with too many digits.", "body") from None
    if not isinstance(document, dict):
        raise Failure(400, "the body is not a JSON object.\nFix: send {...}.", "body")
    if (finite and constants) or _ESCAPED_SURROGATE.search(body):
        _check_values(document, "", finite)
    return document


class _Inflater:
    def __init__(self, encoding: str) -> None:
        self._encoding, self._stream = encoding, zlib.decompressobj(WINDOWS[encoding])

    @classmethod
    def of(cls, headers: Headers) -> _Inflater | None:
        encoding = ", ".join(headers.getlist("content-encoding")).lower()
        if encoding in ("", "identity"):
            return None
        if encoding not in WINDOWS:
            message = f"Content-Encoding is {encoding!r}.\nFix: use gzip, deflate or none."
            raise Failure(415, message, "Content-Encoding")
        return cls(encoding)

    def inflated(self, part: bytes, most: int) -> bytes:
        try:
            whole = self._stream.decompress(part, most)
        except zlib.error:
            raise self._damaged("is not such a stream") from None
        if self._stream.unused_data:
            raise self._damaged("goes on past the stream's end")
        return whole

    def finish(self) -> None:
        if not self._stream.eof:
            raise self._damaged("is cut short")

    def _damaged(self, how: str) -> Failure:
        message = f"Content-Encoding is {self._encoding}, but the body {how}."
        return Failure(400, message, "Content-Encoding")


def _check_size(size: int, limits: Limits, what: str = "body") -> None:
    if size > limits.body:
        raise Failure(
            413,
            f"the {what} is larger than the limit of {limits.body:,} bytes.\n"
            f"Fix: send less, or serve with a higher --max-body.",
            "body",
            "request_too_large",
        )


def _check_structure(body: bytes, limits: Limits) -> None:
    """Before any parser recurses or allocates."""
    bare = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NO_STRUCTURE)
    marks = np.frombuffer(bare, np.uint8)
    quotes = marks == ord('"')
    outside, commas = ~(np.logical_xor.accumulate(quotes) | quotes), marks == ord(",")
    brackets = marks[outside & ~commas]
    for count, most, what in (
        (len(brackets) // 2, limits.containers, "arrays and objects"),
        (np.count_nonzero(quotes) // 2, limits.strings, "strings and keys"),
        (np.count_nonzero(outside & commas), limits.elements, "values"),
    ):
        if count > most:
            message = f"the body has {count:,} {what}, but the limit is {most:,}."
            raise Failure(413, message, "body", "request_too_large")
    steps = np.where((brackets == ord("[")) | (brackets == ord("{")), 1, -1)
    if (depth := steps.cumsum().max(initial=0)) > limits.nesting:
        message = f"the body's nesting is {depth:,} deep, but the limit is {limits.nesting}."
        raise Failure(400, message, "body")


def _check_values(value: Any, field: str, finite: bool) -> None:
    if isinstance(value, dict):
        for key, item in value.items():
            _check_values(key, field or "body", finite)
            _check_values(item, f"{field}.{key}" if field else key, finite)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            if not (type(item) is int or (type(item) is float and math.isfinite(item))):
                _check_values(item, f"{field}[{index}]", finite)
    elif isinstance(value, str) and _SURROGATE.search(value):
        raise Failure(400, f"{field} has half of a surrogate pair, which is not text.", field)
    elif finite and isinstance(value, float) and not math.isfinite(value):
        raise Failure(400, f"{field} is {value}, which is not a finite number.", field)
