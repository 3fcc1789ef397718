"""Turns any exception into a status and a body that are fit for a stranger to read."""

from __future__ import annotations

import logging
import secrets
from collections.abc import Mapping
from typing import Any

from starlette.responses import JSONResponse
from starlette.types import Scope

from trivet.errors import Error, InputError, ResourceError, UnsupportedError
from trivet.llm.requests import BusyError, ContextError

LONGEST = 1000
"""Characters of a message."""
_LONGEST_PARAM = 200
_STATUSES: dict[type[Error], tuple[int, str | None]] = {
    BusyError: (429, "rate_limit_exceeded"),
    ContextError: (400, "context_length_exceeded"),
    InputError: (400, None),
    UnsupportedError: (400, None),
    ResourceError: (400, None),
}
_TYPES = {401: "authentication_error", 429: "rate_limit_error"}
_RETRY = {"retry-after": "1"}
_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: _RETRY, 503: _RETRY}
_log = logging.getLogger("trivet.serve")


class Failure(Error):
    """A refusal with its status, and the field that is at fault."""

    def __init__(
        self, status: int, message: str, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code


def shutting_down() -> Failure:
    return Failure(503, "the server is shutting down.\nFix: try again later.", code="shutting_down")


def request_id(scope: Scope) -> str:
    """It is always the server's own, so that a client cannot write into the log."""
    if "request_id" not in scope:
        scope["request_id"] = f"req_{secrets.token_hex(12)}"
    return str(scope["request_id"])


def report(error: BaseException, scope: Scope) -> tuple[int, dict[str, Any]]:
    """The status, and the body in the shape of the request's protocol. Faults are logged."""
    name, failure = request_id(scope), _failure(error)
    if failure is None:
        _log.error("%s failed", name, exc_info=error)
        failure = Failure(500, "the server failed. Its log has the cause, under this request's id.")
    message = str(failure)
    if "app" in scope:
        message = scope["app"].state.service.catalogue.without_paths(message)
    message, status = _clipped(message, LONGEST), failure.status
    if scope["path"].split("/")[1:2] == ["v2"]:
        return status, {"error": f"{message} ({name})", "request_id": name}
    details = {
        "message": message,
        "type": _TYPES.get(status, "invalid_request_error" if status < 500 else "server_error"),
        "param": failure.param and _clipped(failure.param, _LONGEST_PARAM),
        "code": failure.code,
        "request_id": name,
    }
    return status, {"error": details}


def refusal(
    error: BaseException, scope: Scope, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    status, body = report(error, scope)
    return JSONResponse(body, status, {**_HEADERS.get(status, {}), **(headers or {})})


def _failure(error: BaseException) -> Failure | None:
    if isinstance(error, Failure):
        return error
    for kind, (status, code) in _STATUSES.items():
        if isinstance(error, kind):
            return Failure(status, str(error), code=code)
    return None


def _clipped(text: str, most: int) -> str:
    """The middle goes, since a message begins with the field and ends with the fix."""
    text = text.encode(errors="backslashreplace").decode()
    half = (most - 5) // 2
    return text if len(text) <= most else f"{text[:half]} ... {text[-half:]}"
