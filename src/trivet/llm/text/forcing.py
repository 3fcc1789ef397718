"""The grammar of a whole reply: any thinking, and then a formatted answer or tool calls."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING

from trivet.llm.text.grammars import Part, joined, lark_part, refusal, schema_part
from trivet.llm.text.replies import THINK, THOUGHT, Thinking

if TYPE_CHECKING:
    from trivet.llm.text.calls import Syntax
    from trivet.llm.text.messages import Tool

_BEFORE = {
    Thinking.NEVER: "",
    Thinking.MAYBE: rf'("{THINK}" thought /\n\n?/)?',
    Thinking.BEGUN: r"thought /\n\n?/",
}


def reply_grammar(
    thinking: Thinking,
    answer: Part | None,
    syntax: Syntax,
    tools: Mapping[str, Tool],
    several: bool,
) -> str:
    """The reply is the `answer`, or calls to the `tools`."""
    parts = {} if answer is None else {"answer": answer}
    choices = [f"@{name}" for name in parts]
    rules = [f'thought[lazy]: /(?s:.*)/ "{THOUGHT}"']
    if tools:
        parts |= {f"tool{n}": _arguments(tool) for n, tool in enumerate(tools.values())}
        heads = (f"{_text(syntax.head(name))} @tool{n}" for n, name in enumerate(tools))
        rules.append(f"call: ({' | '.join(heads)}) {_text(syntax.tail)}")
        more = f"({_text(syntax.between)} call)*" if several and syntax.between is not None else ""
        choices.append(f"call {more}".join(map(_text, syntax.around)))
    start = f"start: {_BEFORE[thinking]} ({' | '.join(choices)})"
    return joined(lark_part("\n".join([start, *rules])), parts)


def _arguments(tool: Tool) -> Part:
    function = tool["function"]
    subject, schema = f"the parameters of {function['name']!r:.80}", function.get("parameters")
    if (schema := {"type": "object"} | (schema or {"properties": {}}))["type"] != "object":
        raise refusal(subject, f"their type is {schema['type']!r:.80}, and must be 'object'")
    if schema.get("properties") == {} and not schema.get("required"):
        schema = {"additionalProperties": False} | schema
    return schema_part(schema, subject)


def _text(text: str | None) -> str:
    return f" {json.dumps(text, ensure_ascii=False)} " if text else ""
