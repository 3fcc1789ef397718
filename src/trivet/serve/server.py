"""The listening socket, and uvicorn on it until a signal has drained the server."""

from __future__ import annotations

import ipaddress
import logging
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import uvicorn

from trivet.errors import ResourceError
from trivet.serve.app import application
from trivet.serve.connections import Connection
from trivet.serve.service import Service

_BACKLOG = 2048
_HEADERS = 64 << 10
"""Bytes of a request's line and headers."""


def bound(host: str, port: int) -> socket.socket:
    """It does not listen yet, so that clients are refused while the models load."""
    with _listening(host, port):
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = min(found, key=lambda x: x[0] != socket.AF_INET)
        listener = socket.socket(family, kind, protocol)
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
        except OSError:
            listener.close()
            raise
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def run(service: Service, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    """Returns after SIGTERM or SIGINT, when the requests have ended or their time is up."""
    with _listening(*listener.getsockname()[:2]):
        listener.listen(_BACKLOG)
    log = logging.StreamHandler()
    log.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.getLogger("trivet.serve").addHandler(log)
    logging.getLogger("trivet.serve").propagate = False
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # it logs clients' mistakes
    _Server(service, on_ready).run([listener])


class _Server(uvicorn.Server):
    """It keeps its port while it drains, so that a balancer finds it alive and not ready."""

    def __init__(self, service: Service, on_ready: Callable[[], None]) -> None:
        patience: Any = service.limits.patience  # a fraction works too
        config = uvicorn.Config(
            application(service),
            http=Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level=logging.CRITICAL,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=patience,
            h11_max_incomplete_event_size=_HEADERS,
        )
        super().__init__(config)
        self._service, self._on_ready, self._deadline = service, on_ready, 0.0

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A second signal ends the wait."""
        self.force_exit = self._service.draining
        self._deadline = time.monotonic() + (0 if self.force_exit else self._service.limits.drain)
        self._service.draining = True

    async def on_tick(self, counter: int) -> bool:
        await super().on_tick(counter)
        left: Any = self._deadline - time.monotonic()
        self.config.timeout_graceful_shutdown = max(left, 0)  # for bytes that are still on the way
        return self._service.draining and (left <= 0 or not self._service.queue.requests)


@contextmanager
def _listening(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        raise ResourceError(
            f"cannot listen on port {port} of {host!r}: {getattr(error, 'strerror', error)}.\n"
            f"Fix: choose another --port or --host. With --port 0, the system picks a free one."
        ) from None
