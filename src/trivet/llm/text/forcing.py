"""The grammar of a whole reply: any thinking, and then a formatted answer or tool calls."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING

from trivet.llm.text.grammars import Part, joined, lark_part, refusal, schema_part
from trivet.llm.text.replies import THINK, THOUGHT, Thinking

if TYPE_CHECKING:
    from trivet.llm.text.calls import Syntax
    from trivet.llm.text.messages import Tool

_THOUGHT = f'thought[lazy]: /(?s:.*)/ "{THOUGHT}"'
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
    rules = [_THOUGHT]
    if tools:
        parts |= {f"tool{n}": _arguments(tool) for n, tool in enumerate(tools.values())}
        rules += _calls(syntax, tools, several)
        choices.append(f"{_text(syntax.opener)} calls")
    start = f"start: {_BEFORE[thinking]} ({' | '.join(choices)})"
    return joined(lark_part("\n".join([start, *rules])), parts)


def watching_grammar(
    thinking: Thinking, syntax: Syntax, tools: Mapping[str, Tool], several: bool
) -> str:
    """The reply is free until a call begins. A strict tool's arguments then follow its schema."""
    parts = {
        f"tool{n}": _arguments(tool)
        if is_strict(tool)
        else schema_part({"type": "object"}, "tools")
        for n, tool in enumerate(tools.values())
    }
    # Prose cannot begin as a thought does, nor as a call that has no opener.
    taken = [THINK] * (thinking is Thinking.MAYBE) + [r"\{"] * (not syntax.opener)
    prose = "/(?s:.*)/" + "".join(rf" & ~/\s*{start}(?s:.*)/" for start in taken)
    lead = f"lead[lazy]: PROSE {_text(syntax.opener)}" if syntax.opener else r"lead: /\s+/?"
    start = f"start: {_BEFORE[thinking]} (PROSE | lead calls)"
    rules = [start, f"PROSE: {prose}", lead, _THOUGHT, *_calls(syntax, tools, several)]
    return joined(lark_part("\n".join(rules)), parts)


def is_strict(tool: Tool) -> bool:
    return tool["function"].get("strict") is True


def _calls(syntax: Syntax, names: Collection[str], several: bool) -> list[str]:
    """The rule `calls` is all that follows the opener."""

    def one(head: Callable[[str], str]) -> str:
        heads = (f"{_text(head(name))} @tool{n}" for n, name in enumerate(names))
        return f"({' | '.join(heads)}) {_text(syntax.tail)}"

    before, after = syntax.around
    first = one(lambda name: (before + syntax.head(name)).removeprefix(syntax.opener))
    more = f"({_text(syntax.between)} call)*" if several and syntax.between is not None else ""
    return [f"calls: {first} {more} {_text(after)}", f"call: {one(syntax.head)}"]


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
