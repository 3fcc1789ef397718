"""Writes answers: as one JSON object, or as server-sent events."""

from __future__ import annotations

import json
import secrets
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing
from typing import Any, TypeAlias

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from trivet.serve.failures import report

Json: TypeAlias = dict[str, Any]
DONE = b"data: [DONE]\n\n"
dumps = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode
"""In ASCII, so no client takes a character of the text for the end of a line."""


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def whole(content: Json, **lists: Iterable[Json]) -> Response:
    """Long `lists` are serialized an item at a time, since each call holds the GIL."""
    members = [dumps(content)[1:-1]]
    members += [f'"{name}":[{",".join(map(dumps, items))}]' for name, items in lists.items()]
    return Response(f"{{{','.join(members)}}}", media_type="application/json")


def event(content: Json) -> bytes:
    return f"data: {dumps(content)}\n\n".encode()


class Streamed(Response):
    """Sends each part as it comes. It starts no task, which Starlette's own would."""

    def __init__(self, parts: AsyncGenerator[bytes, None], media_type: str) -> None:
        self._parts, self.media_type, self.status_code = parts, media_type, 200
        self.background = None
        self.init_headers({"cache-control": "no-cache", "x-accel-buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._parts) as parts:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            try:
                async for part in parts:
                    await send({"type": "http.response.body", "body": part, "more_body": True})
                last = b""
            except Exception as error:
                last = self._last_words(error, scope)
            await send({"type": "http.response.body", "body": last})

    def _last_words(self, error: Exception, scope: Scope) -> bytes:
        """A connection that breaks is the only sign of failure that a plain file has."""
        raise error


class Events(Streamed):
    """`failed` turns the body of an error into the stream's last events."""

    def __init__(
        self, events: AsyncGenerator[bytes, None], failed: Callable[[Json], bytes] = event
    ) -> None:
        super().__init__(events, "text/event-stream")
        self._failed = failed

    def _last_words(self, error: Exception, scope: Scope) -> bytes:
        return self._failed(report(error, scope)[1])
