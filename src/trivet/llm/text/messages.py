"""Reads messages and tools as OpenAI's clients send them, into the form that templates take."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any

from trivet.errors import InputError

Message = dict[str, Any]
Tool = dict[str, Any]

_ROLES = {
    **{role: role for role in ("system", "user", "assistant", "tool", "ipython")},
    "developer": "system",
    "function": "tool",
}
_DEEPEST = 100


def plain(given: object, subject: str) -> Any:
    """A copy made of JSON's types alone, so that a template can reach no object of the caller's."""
    try:
        copy = json.loads(json.dumps(given, default=_fields, ensure_ascii=False).encode())
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{subject} is not JSON: {error!s:.200}.\n"
            f"Fix: use only dicts, lists, numbers and valid Unicode."
        ) from None
    level = [copy]
    for _ in range(_DEEPEST):
        nested = (
            x.values() if isinstance(x, dict) else x for x in level if type(x) in (dict, list)
        )
        if not (level := [inner for items in nested for inner in items]):
            return copy
    raise InputError(f"{subject} nests more than {_DEEPEST} deep.\nFix: flatten it.")


def _fields(given: object) -> object:
    if isinstance(given, Mapping):
        return dict(given)
    if callable(dump := getattr(given, "model_dump", None)):  # what the `openai` package returns
        return dump()
    raise TypeError(f"it holds a {type(given).__name__}")


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(key): with_texts(x, change) for key, x in value.items()}
    if isinstance(value, list):
        return [with_texts(x, change) for x in value]
    return change(value) if isinstance(value, str) else value


def read_messages(given: object) -> list[Message]:
    """Each has a `role` and a text as its `content`. The arguments of its calls are a dict."""
    if not isinstance(messages := plain(given, "messages"), list) or not messages:
        raise wrong("messages", given, "a list such as [{'role': 'user', 'content': 'Hello'}]")
    return [_message(message, f"messages[{n}]") for n, message in enumerate(messages)]


def _message(given: object, at: str) -> Message:
    if not isinstance(given, dict):
        raise wrong(at, given, "a dict with a 'role' and a 'content'")
    message = {key: value for key, value in given.items() if value is not None}
    if (role := _ROLES.get(f"{message.get('role')}")) is None:
        raise wrong(f"{at}.role", message.get("role"), "'system', 'user', 'assistant' or 'tool'")
    message |= {"role": role, "content": _content(message.get("content"), role, f"{at}.content")}
    if not isinstance(calls := message.pop("tool_calls", []), list):
        raise wrong(f"{at}.tool_calls", calls, "a list")
    if calls:
        message["tool_calls"] = [_call(x, f"{at}.tool_calls[{n}]") for n, x in enumerate(calls)]
    if "reasoning" in message:
        message.setdefault("reasoning_content", message["reasoning"])
    return message


def _content(given: object, role: str, at: str) -> str:
    match given:
        case str():
            return given
        case None if role in ("assistant", "tool"):
            return ""
        case list() if all(isinstance(part, dict) and "type" in part for part in given):
            return "".join(_part(part, f"{at}[{n}]") for n, part in enumerate(given))
        case _ if role == "tool":
            return json.dumps(given, ensure_ascii=False)
    raise wrong(at, given, "a string, or a list of parts such as {'type': 'text', 'text': 'Hi'}")


def _part(given: object, at: str) -> str:
    match given:
        case {"type": "text" | "input_text" | "output_text", "text": str(text)} | {
            "type": "refusal",
            "refusal": str(text),
        }:
            return text
    raise wrong(
        at, given, "a part such as {'type': 'text', 'text': 'Hi'}: the model reads only text"
    )


def _call(given: object, at: str) -> dict[str, Any]:
    function = given.get("function", given) if isinstance(given, dict) else None
    if not (isinstance(given, dict) and isinstance(function, dict) and _is_named(function)):
        raise wrong(at, given, "{'function': {'name': ..., 'arguments': ...}}")
    if isinstance(arguments := function.get("arguments") or {}, str):
        try:
            arguments = plain(json.loads(arguments), f"{at}.function.arguments")
        except (ValueError, RecursionError):
            arguments = None
    if not isinstance(arguments, dict):
        raise wrong(f"{at}.function.arguments", function["arguments"], "a JSON object")
    call = {"type": "function", "function": {"name": function["name"], "arguments": arguments}}
    return call if given.get("id") is None else {"id": f"{given['id']}"} | call


def read_tools(given: object) -> dict[str, Tool]:
    """By name, each as `{'type': 'function', 'function': ...}`."""
    if not isinstance(listed := plain([] if given is None else given, "tools"), list):
        raise wrong("tools", given, "a list")
    tools: dict[str, Tool] = {}
    for n, tool in enumerate(listed):
        if isinstance(tool, dict) and "function" not in tool:
            fields = {key: value for key, value in tool.items() if key != "type"}
            tool = {"type": tool.get("type", "function"), "function": fields}
        match tool:
            case {"function": dict(function)} if (
                _is_named(function) and tool.get("type", "function") == "function"
            ):
                if not isinstance(schema := function.get("parameters"), dict | None):
                    raise wrong(f"tools[{n}].function.parameters", schema, "a JSON schema")
                if tools.setdefault(function["name"], tool) is not tool:
                    raise wrong(f"tools[{n}].function.name", function["name"], "each name once")
            case _:
                form = "{'type': 'function', 'function': {'name': ..., 'parameters': ...}}"
                raise wrong(f"tools[{n}]", listed[n], form)
    return tools


def _is_named(function: Mapping[str, Any]) -> bool:
    return isinstance(name := function.get("name"), str) and bool(name)


def wrong(subject: str, given: object, wanted: str) -> InputError:
    return InputError(f"{subject} is {given!r:.120}.\nFix: pass {wanted}.")
