"""Reads the fields of a request, and names the one that is wrong."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from trivet.errors import InputError
from trivet.llm.requests import ContextError
from trivet.serve.failures import Failure
from trivet.serve.limits import Limits

_T = TypeVar("_T")
_KINDS = {str: "a string", bool: "true or false", list: "a list", dict: "an object"}
_pieces = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).iterencode
TOO_LONG = "context_length_exceeded"


class Fields:
    """A JSON object, in which null is the same as a field that is left out."""

    def __init__(self, given: object, at: str = "") -> None:
        if not isinstance(given, dict):
            raise wrong(at, given, _KINDS[dict])
        self._unread: dict[str, Any] = {name: x for name, x in given.items() if x is not None}
        self._at = at

    def path(self, name: str) -> str:
        return f"{self._at}.{name}" if self._at else name

    def has(self, name: str) -> bool:
        """Whether it was given, and is yet to be read."""
        return name in self._unread

    def take(self, name: str, required: bool = False) -> Any:
        if required and not self.has(name):
            path = self.path(name)
            message = f"{path} is missing.\nFix: pass it."
            raise Failure(400, message, path, "missing_required_parameter")
        return self._unread.pop(name, None)

    def required(self, name: str, kind: type[_T]) -> _T:
        if not isinstance(given := self.take(name, required=True), kind):
            raise wrong(self.path(name), given, _KINDS[kind])
        return given

    def optional(self, name: str, kind: type[_T]) -> _T | None:
        return self.required(name, kind) if self.has(name) else None

    def flag(self, name: str, default: bool = False) -> bool:
        return self.required(name, bool) if self.has(name) else default

    def section(self, name: str) -> Fields:
        return Fields(self.optional(name, dict) or {}, self.path(name))

    def number(self, name: str, default: float, low: float, high: float) -> float:
        if (given := self.take(name)) is None:
            return default
        if type(given) not in (int, float) or not low <= given <= high:
            raise wrong(self.path(name), given, f"a number from {low:g} to {high:g}")
        return float(given)

    def whole(self, name: str, low: int, high: int) -> int | None:
        if (given := self.take(name)) is None or (type(given) is int and low <= given <= high):
            return given
        raise wrong(self.path(name), given, f"a whole number from {low:,} to {high:,}")

    def choice(self, name: str, among: Collection[str], default: str | None = None) -> str:
        """With no default, it is required."""
        given = default if default and not self.has(name) else self.take(name, required=True)
        if not isinstance(given, str) or given not in among:
            raise wrong(self.path(name), given, " or ".join(map(repr, among)))
        return given

    def finish(
        self, harmless: Collection[str] = (), lacking: Mapping[str, tuple[object, ...]] = {}
    ) -> None:
        """Refuses what is left. Each field that we lack has the values that ask for nothing."""
        for name, given in self._unread.items():
            path = self.path(name[:80])
            if name in harmless or given in lacking.get(name, ()):
                continue
            if name in lacking:
                raise unsupported(path, f"it is {reprlib.repr(given)}")
            message = f"there is no parameter {path!r}.\nFix: leave it out."
            raise Failure(400, message, path, "unknown_parameter")


def wrong(param: str, given: object, wanted: str) -> Failure:
    message = f"{param} is {reprlib.repr(given)}.\nFix: pass {wanted}."
    return Failure(400, message, param, "invalid_value")


def unsupported(param: str, found: str) -> Failure:
    message = f"{param} asks for what this server lacks: {found}.\nFix: leave it out."
    return Failure(400, message, param, "unsupported_parameter")


def check_size(param: str, size: int, most: int, unit: str, code: str = "limit_exceeded") -> None:
    if size > most:
        message = f"{param} has {size:,} {unit}, and this server takes {most:,}.\nFix: send fewer."
        raise Failure(400, message, param, code)


def check_json(param: str, given: object, most: int, code: str = "limit_exceeded") -> None:
    """It stops at the limit, where `json.dumps` would hold the GIL to the end."""
    size = 0
    try:
        for piece in _pieces(given):
            if (size := size + len(piece)) > most:
                message = f"{param} has over {most:,} characters as JSON.\nFix: send fewer."
                raise Failure(400, message, param, code)
    except ValueError:
        raise wrong(param, given, "only finite numbers") from None


def check_schema(param: str, given: object, limits: Limits) -> None:
    check_json(param, given, limits.schema)
    for name in "properties", "required":
        check_size(param, _names(given, name), limits.properties, f"names in {name}")
    check_size(param, _names(given, "patternProperties"), limits.patterns, "patternProperties")
    match given:
        case {"grammar": str(lark)} if "%json" in lark:  # which the counts above cannot see into
            raise unsupported(param, "a grammar with %json in it")


def _names(given: object, keyword: str) -> int:
    """How many are listed under a keyword, at any depth."""
    if isinstance(given, dict):
        own = len(given[keyword]) if isinstance(given.get(keyword), dict | list) else 0
        return own + _names([*given.values()], keyword)
    return sum(_names(x, keyword) for x in given) if isinstance(given, list) else 0


def texts(fields: Fields, name: str, most: int, longest: int) -> list[str | list[int]]:
    """From a string, a list of token ids, or a list of either."""
    given = fields.take(name, required=True)
    lone = not isinstance(given, list) or (given and type(given[0]) is int)
    listed: list[Any] = [given] if lone else given
    check_size(name, len(listed), most, "items")
    for text in listed or [listed]:
        if isinstance(text, str | list):
            unit = "characters" if isinstance(text, str) else "tokens"
            check_size(name, len(text), longest, unit, TOO_LONG)
        if not (isinstance(text, str) or (type(text) is list and {*map(type, text)} == {int})):
            raise wrong(name, given, "a string, a list of token ids, or a list of either")
    return listed


@contextmanager
def blaming(param: str) -> Iterator[None]:
    """An input that a model refuses within it is the fault of this field."""
    try:
        yield
    except InputError as error:
        code = TOO_LONG if isinstance(error, ContextError) else "invalid_value"
        raise Failure(400, str(error), param, code) from None
