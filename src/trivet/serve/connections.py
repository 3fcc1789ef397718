"""HTTP/1.1 connections that give up on a client who stalls where no route can see it."""

from __future__ import annotations

import asyncio
from typing import Any

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from trivet.serve.failures import Failure, refusal, request_id

_LOOKS = 10
"""For each period of patience."""


class Connection(H11Protocol):
    """It is cut if its headers do not end, or its response is not read, in the keep-alive time."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._moved, self._unsent = self.loop.time(), 0
        self._look()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def on_response_complete(self) -> None:
        self._moved = self.loop.time()
        super().on_response_complete()

    def send_400_response(self, msg: str) -> None:
        """With a request id, as every failure has."""
        if self.conn.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            scope: dict[str, Any] = {"path": ""}
            failure = Failure(
                400, "the request is not valid HTTP/1.1, or its headers are too long."
            )
            own = {"connection": "close", "x-request-id": request_id(scope)}
            response = refusal(failure, scope, own)
            head = h11.Response(status_code=400, headers=response.raw_headers, reason="Bad Request")
            self.transport.write(self.conn.send(head) + response.body)
        if self.cycle is not None:
            self.cycle.disconnected = True
        self.transport.close()

    def _look(self) -> None:
        now, unsent = self.loop.time(), self.transport.get_write_buffer_size()
        answering = self.cycle is not None and not self.cycle.response_complete
        if unsent < self._unsent or (answering and not unsent):
            self._moved = now
        self._unsent = unsent
        self._timer = self.loop.call_later(self.timeout_keep_alive / _LOOKS, self._look)
        if now - self._moved > self.timeout_keep_alive:
            self.transport.abort()
