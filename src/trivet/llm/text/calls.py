"""How each family writes a tool call: a grammar that forces one, and a reader."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn

_SPACE = re.compile(r"\s*")
_BETWEEN = re.compile(r"[\s,:]*")
_NAMED = re.compile(r"\s*([^\s\[]+)(?:\[CALL_ID\]\w+)?\[ARGS\]\s*")


class Call(NamedTuple):
    name: str
    arguments: str
    """A JSON object, just as the model wrote it."""


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


_value = json.JSONDecoder(parse_constant=_no_constant, parse_int=float).raw_decode


def _past(pattern: re.Pattern[str], text: str, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at


def _items(text: str) -> Iterator[str]:
    """The texts in a valid JSON array, or the keys and values of an object by turns."""
    at = 1
    while (at := _past(_BETWEEN, text, at)) < len(text) - 1:
        start, at = at, _value(text, at)[1]
        yield text[start:at]


def _call(name: Any, arguments: str) -> Call:
    if arguments.startswith('"'):  # some models put the JSON in a string
        arguments = json.loads(arguments).strip()
    value, end = _value(arguments)
    if not isinstance(name, str) or not isinstance(value, dict) or end < len(arguments):
        raise ValueError("this is no call")
    return Call(name, arguments)


def _read_json(text: str, at: int) -> tuple[list[Call], int]:
    """An object with a name and arguments, or an array of them."""
    value, end = _value(text, at := _past(_SPACE, text, at))
    calls = []
    for written in _items(text[at:end]) if isinstance(value, list) else [text[at:end]]:
        if not written.startswith("{"):
            raise ValueError("this is no call")
        items = _items(written)
        fields = {json.loads(key): next(items) for key in items}
        arguments = fields.get("arguments") or fields.get("parameters")
        if arguments is None and fields.keys() != {"name"}:
            raise ValueError("this is no call")
        calls.append(_call(json.loads(fields.get("name", "null")), arguments or "{}"))
    return calls, end


def _read_named(text: str, at: int) -> tuple[list[Call], int]:
    if (found := _NAMED.match(text, at)) is None:
        raise ValueError("this is no call")
    end = _value(text, found.end())[1]
    return [_call(found[1], text[found.end() : end])], end


@dataclass(frozen=True)
class Syntax:
    opener: str
    """What begins a call, anywhere in a reply."""
    head: Callable[[str], str]
    """The text before the arguments, for a tool's name."""
    tail: str
    between: str | None
    """What parts two calls, if the family makes several at once."""
    around: tuple[str, str] = ("", "")
    closer: str = ""
    bare: bool = False
    """Whether a reply that begins with a JSON object may be a call."""
    short_ids: bool = False
    """Whether its templates insist on ids of nine letters and digits."""
    read_body: Callable[[str, int], tuple[list[Call], int]] = _read_json

    def read(self, text: str) -> tuple[list[Call], int]:
        """The calls that a text begins with, and where they end. Malformed ones are none."""
        start = len(self.opener) if text.startswith(self.opener) else 0
        try:
            calls, end = self.read_body(text, start)
        except (ValueError, RecursionError):
            return [], 0
        if text.startswith(self.closer, after := _past(_SPACE, text, end)):
            return calls, after + len(self.closer)
        return (calls, after) if after == len(text) else ([], 0)

    def written(self, name: str, arguments: object) -> str:
        call = self.head(name) + json.dumps(arguments, ensure_ascii=False) + self.tail
        return call.join(self.around)


def _json_head(before: str, key: str) -> Callable[[str], str]:
    return lambda name: f'{before}{{"name": {json.dumps(name, ensure_ascii=False)}, "{key}": '


HERMES = Syntax(
    "<tool_call>",
    _json_head("<tool_call>\n", "arguments"),
    "}\n</tool_call>",
    between="\n",
    closer="</tool_call>",
    bare=True,
)
LLAMA = Syntax("", _json_head("", "parameters"), "}", between=None, bare=True)
MISTRAL = Syntax(
    "[TOOL_CALLS]",
    _json_head("", "arguments"),
    "}",
    between=", ",
    around=("[TOOL_CALLS][", "]"),
    short_ids=True,
)
MISTRAL_SPACED = replace(MISTRAL, around=("[TOOL_CALLS] [", "]"))
MISTRAL_NAMED = Syntax(
    "[TOOL_CALLS]",
    lambda name: f"[TOOL_CALLS]{name}[ARGS]",
    "",
    between="",
    short_ids=True,
    read_body=_read_named,
)
