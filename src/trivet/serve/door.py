"""What every request passes before its route: the key, the limits, and a watch on its client."""

from __future__ import annotations

import asyncio
import hashlib
import hmac
import time
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trivet.serve import bodies
from trivet.serve.failures import Failure, refusal, request_id, shutting_down
from trivet.serve.service import Service

_PROBES = "/health", "/ready", "/v2/health/live", "/v2/health/ready"
"""They tell nothing of the models, and those who ask have no key."""
_SLICE = 1 << 18
"""Bytes sent at a time, so that a long response keeps its place until it has been read."""
_GONE = 499
"""What the metrics call a request whose client left, as nginx does."""


class Door:
    """ASGI middleware. A route gets a whole body, and is cancelled if its client leaves."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service
        self._key = None if service.key is None else _digest(service.key.encode())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        visit, start = _Visit(scope, receive, send), time.perf_counter()
        try:
            await self._admit(visit)
        except ClientDisconnect:
            visit.status = _GONE
        except asyncio.CancelledError:  # the drain ran out of time
            await visit.refuse(shutting_down(), 0)
        except Exception as error:
            await visit.refuse(error, self._service.limits.patience)
        finally:
            route = getattr(visit.scope.get("route"), "path", "other")
            self._service.metrics.answered(route, visit.status, time.perf_counter() - start)

    async def _admit(self, visit: _Visit) -> None:
        scope, service = visit.scope, self._service
        headers, works = Headers(scope=scope), scope["method"] == "POST"
        if works or scope["path"] not in _PROBES:
            self._check_key(headers)
        if not works:
            await visit.attend(self._app, b"")
            return
        if service.draining:
            raise shutting_down()
        service.queue.check()
        with service.queue.room() as take:
            body = await bodies.received(headers, visit.receive, service.limits, take)
            with service.queue.place():
                await visit.attend(self._app, body)

    def _check_key(self, headers: Headers) -> None:
        if self._key is None:
            return
        scheme, _, given = headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(_digest(given.strip().encode("latin-1")), self._key)
        if not matches or scheme.lower() != "bearer":
            message = "the API key is missing or wrong.\nFix: send 'Authorization: Bearer KEY'."
            raise Failure(401, message, code="invalid_api_key")


class _Visit:
    """One request and its response."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope, self._receive, self._send = scope, receive, send
        self.status = _GONE
        self._arriving, self._begun, self._answered = True, False, False

    async def receive(self) -> Message:
        message = await self._receive()
        self._arriving = message.get("more_body", False)
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._begun, self.status = True, message["status"]
            name = b"x-request-id", request_id(self.scope).encode()
            message = {**message, "headers": [*message.get("headers", ()), name]}
        body, start = message.get("body", b""), 0
        while len(body) - start > _SLICE:
            await self._send({**message, "body": body[start : start + _SLICE], "more_body": True})
            start += _SLICE
        await self._send({**message, "body": body[start:]} if start else message)
        if message["type"] == "http.response.body" and not message.get("more_body", False):
            self._answered = True

    async def attend(self, app: ASGIApp, body: bytes) -> None:
        """Runs the route, for as long as the client is there."""
        inbox: asyncio.Queue[Message] = asyncio.Queue()
        inbox.put_nowait({"type": "http.request", "body": body})
        if self.scope["method"] == "HEAD":  # uvicorn keeps the first scope, and so sends no body
            self.scope = {**self.scope, "method": "GET"}
        route = asyncio.ensure_future(app(self.scope, inbox.get, self.send))
        watch = asyncio.create_task(self._watch(route))
        try:
            await asyncio.wait([route])
        finally:
            watch.cancel()
            route.cancel()
        if route.cancelled():
            raise ClientDisconnect
        route.result()

    async def _watch(self, route: asyncio.Future[None]) -> None:
        while (await self.receive())["type"] != "http.disconnect":
            pass
        if not self._answered:  # the end of a response also comes as a disconnect
            route.cancel()

    async def refuse(self, error: Exception, patience: float) -> None:
        """After a response has begun it only logs, and the connection is cut."""
        response = refusal(error, self.scope)
        status = response.status_code
        if self._begun:
            self.status = status
            return
        if last := status in (408, 503):
            response.headers["connection"] = "close"
        headers = response.raw_headers
        await self.send({"type": "http.response.start", "status": status, "headers": headers})
        await self.send({"type": "http.response.body", "body": response.body, "more_body": True})
        # To close on a client that is still sending would reset it before it reads the refusal.
        with suppress(TimeoutError):
            async with asyncio.timeout(min(patience, 1) if last else patience):
                while self._arriving:
                    await self.receive()
        await self.send({"type": "http.response.body"})


def _digest(key: bytes) -> bytes:
    """Digests are of one length, so not even the key's length shows in the time to compare."""
    return hashlib.sha256(key).digest()
