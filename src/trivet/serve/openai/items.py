"""Turns the input of a response into the messages, tools and format of a chat."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from trivet.serve.openai.fields import Fields, unsupported, wrong

if TYPE_CHECKING:
    from trivet.serve.openai.wire import Json

_ROLES = "user", "assistant", "system", "developer"
_TEXTS = {
    **dict.fromkeys(("input_text", "output_text", "reasoning_text", "text"), "text"),
    "refusal": "refusal",
}
"""Where each type of part has its text."""


def messages_of(given: object) -> list[Json]:
    """The reasoning, text and calls of one turn are items of their own, and one message."""
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    if not isinstance(given, list) or not given:
        raise wrong("input", given, "a string, or a list of items")
    messages: list[Json] = []

    def turn(*unless: str) -> Json:
        """The assistant's latest message, or a new one if that has any of these already."""
        last = messages[-1] if messages else {}
        if last.get("role") != "assistant" or last.keys() & unless:
            messages.append({"role": "assistant"})
        return messages[-1]

    for number, each in enumerate(given):
        item = Fields(each, f"input[{number}]")
        match item.optional("type", str):
            case None | "message":
                role, content = item.choice("role", _ROLES), _text(item, "content")
                if role == "assistant":
                    turn("content")["content"] = content
                else:
                    messages.append({"role": role, "content": content})
            case "reasoning":
                if item.has("content"):
                    thought = _text(item, "content")
                    turn("reasoning", "content", "tool_calls")["reasoning"] = thought
            case "function_call":
                turn().setdefault("tool_calls", []).append(_call(item))
            case "function_call_output":
                answered, content = item.required("call_id", str), _text(item, "output")
                messages.append({"role": "tool", "tool_call_id": answered, "content": content})
            case other:
                raise unsupported(item.path("type"), f"items of the type {other!r:.80}")
    return messages


def tools_of(fields: Fields) -> list[Json]:
    """As a response repeats them."""
    tools = []
    for number, each in enumerate(fields.optional("tools", list) or ()):
        tool = Fields(each, f"tools[{number}]")
        if (kind := tool.required("type", str)) != "function":
            raise unsupported(tool.path("type"), f"tools of the type {kind!r:.80}")
        kinds = {"description": str, "parameters": dict, "strict": bool}
        found = {"type": kind, "name": tool.required("name", str)}
        tools.append(found | {name: tool.optional(name, x) for name, x in kinds.items()})
    return tools


def for_chat(tool: Json) -> Json:
    function = {name: x for name, x in tool.items() if name != "type" and x is not None}
    return {"type": "function", "function": function}


def format_of(text: Fields) -> Json:
    """As a response repeats it, which the library reads as well."""
    given = Fields(text.optional("format", dict) or {"type": "text"}, text.path("format"))
    text.finish(lacking={"verbosity": ("medium",)})
    if (kind := given.choice("type", ("text", "json_object", "json_schema"))) != "json_schema":
        return {"type": kind}
    name, schema = given.optional("name", str) or "response", given.required("schema", dict)
    return {"type": kind, "name": name, "schema": schema, "strict": given.optional("strict", bool)}


def _text(item: Fields, name: str) -> str:
    if isinstance(given := item.take(name, required=True), str):
        return given
    if not isinstance(given, list):
        raise wrong(item.path(name), given, "a string, or a list of parts")
    texts = []
    for number, each in enumerate(given):
        part = Fields(each, f"{item.path(name)}[{number}]")
        if (kind := part.required("type", str)) not in _TEXTS:
            raise unsupported(part.path("type"), f"the model reads only text, and no {kind!r:.80}")
        texts.append(part.required(_TEXTS[kind], str))
    return "".join(texts)


def _call(item: Fields) -> Json:
    arguments = item.required("arguments", str)
    try:
        is_object = isinstance(json.loads(arguments or "{}"), dict)
    except (ValueError, RecursionError):
        is_object = False
    if not is_object:
        raise wrong(item.path("arguments"), arguments, "a JSON object")
    function = {"name": item.required("name", str), "arguments": arguments}
    return {"id": item.required("call_id", str), "type": "function", "function": function}
