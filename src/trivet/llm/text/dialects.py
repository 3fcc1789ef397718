"""Finds out what a template does with tools, and makes up for what it does not do."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from trivet.errors import InputError
from trivet.llm.text import calls

if TYPE_CHECKING:
    from trivet.llm.text.messages import Message, Tool
    from trivet.llm.text.templates import Template

_SIGNS = {
    r"\[TOOL_CALLS\]probe_tool": calls.MISTRAL_NAMED,
    r"\[TOOL_CALLS\] \[": calls.MISTRAL_SPACED,
    r"\[TOOL_CALLS\]|\[AVAILABLE_TOOLS\]": calls.MISTRAL,
    r"(?s)\A(?!.*<tool_call>\s*(<function|probe_tool)).*<tool_call>": calls.HERMES,
    r'"parameters": ?\{"probe_key": ?"probe_value"': calls.LLAMA,
}
"""What a template writes, in the trial below, if it has each syntax."""
_TOOL = {
    "type": "function",
    "function": {
        "name": "probe_tool",
        "description": "probe_description",
        "parameters": {
            "type": "object",
            "properties": {"probe_key": {"type": "string", "description": "a key"}},
            "required": ["probe_key"],
        },
    },
}
_CALL = {
    "id": "probe0001",
    "type": "function",
    "function": {"name": "probe_tool", "arguments": {"probe_key": "probe_value"}},
}
_QUESTION = {"role": "user", "content": "probe_question"}
_EXCHANGE: list[Message] = [
    {"role": "assistant", "content": "", "tool_calls": [_CALL]},
    {"role": "tool", "content": "probe_result", "name": "probe_tool", "tool_call_id": "probe0001"},
]


class Dialect:
    """A template is known by what it writes, whatever model it came with."""

    def __init__(self, template: Template, variables: Mapping[str, Any]) -> None:
        def trial(*messages: Message, tools: Sequence[Tool] | None = (_TOOL,)) -> str:
            try:
                return template.render({**variables, "messages": [*messages], "tools": tools})
            except InputError:
                return ""

        exchange = trial(_QUESTION, *_EXCHANGE)
        written = exchange or trial(_QUESTION)
        own = next((syntax for sign, syntax in _SIGNS.items() if re.search(sign, written)), None)
        self.syntax = own or calls.HERMES
        self._lists_tools = own is not None and "probe_description" in written
        self._shows_calls = own is not None and all(
            word in exchange for word in ("probe_value", "probe_result")
        )
        system = {"role": "system", "content": "probe_system"}
        self._has_system = "probe_system" in trial(system, _QUESTION, tools=None)

    def adapted(
        self, messages: list[Message], tools: list[Tool]
    ) -> tuple[list[Message], list[Tool] | None]:
        if not self._shows_calls:
            messages = self._spelled_out(messages)
        elif self.syntax.short_ids:
            messages = [_with_short_ids(message) for message in messages]
        if self._lists_tools or not tools:
            return messages, tools or None
        listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
        form = self.syntax.written("the tool's name", {"an argument": "its value"})
        text = f"You can call these tools:\n{listed}\n\nTo call one, reply in this form:\n{form}"
        first, *rest = messages
        if first["role"] == "system":
            return [first | {"content": f"{first['content']}\n\n{text}"}, *rest], None
        if self._has_system:
            return [{"role": "system", "content": text}, *messages], None
        return [first | {"content": f"{text}\n\n{first['content']}"}, *rest], None

    def _spelled_out(self, messages: list[Message]) -> list[Message]:
        """Calls become the assistant's text, and results the user's, so that turns alternate."""
        spelled: list[Message] = []
        after_result = False
        for message in messages:
            role, texts = message["role"], [message["content"]]
            texts += [self.syntax.written(**x["function"]) for x in message.get("tool_calls", ())]
            if is_result := role == "tool":
                role, texts = "user", ["<tool_response>", *texts, "</tool_response>"]
            if after_result and role == "user":
                texts.insert(0, spelled.pop()["content"])
            others = {key: value for key, value in message.items() if key != "tool_calls"}
            spelled.append(others | {"role": role, "content": "\n".join(filter(None, texts))})
            after_result = is_result
        return spelled


def call_id(*parts: object) -> str:
    """Nine letters and digits, which suits every template."""
    return hashlib.blake2b(ascii(parts).encode()).hexdigest()[:9]


def _with_short_ids(message: Message) -> Message:
    def short(given: object) -> object:
        return given if re.fullmatch(r"[A-Za-z0-9]{9}", f"{given}") else call_id(given)

    if message["role"] == "tool":
        return message | {"tool_call_id": short(message.get("tool_call_id"))}
    made = [call | {"id": short(call.get("id"))} for call in message.get("tool_calls", ())]
    return message | {"tool_calls": made} if made else message
