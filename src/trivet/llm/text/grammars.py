"""Writes what a reply must look like as a grammar for llguidance."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from trivet.errors import InputError
from trivet.llm.extras import from_the_extra
from trivet.llm.text.messages import plain

Part = dict[str, Any]
"""One entry in llguidance's list of grammars. The first of a list names the others as `@name`."""

_ONE_LINE = {
    "whitespace_flexible": False,
    "whitespace_pattern": None,
    "item_separator": ", ?",
    "key_separator": ": ?",
}
"""Given free whitespace, a small model may write nothing else until it runs out of tokens."""
_OPENING = {
    *("additionalProperties", "patternProperties", "unevaluatedProperties", "minProperties"),
    *("$ref", "enum", "const"),
}
"""With any of these, an object may need more than the properties that it lists."""


def grammar_of(response_format: object) -> str | None:
    """For OpenAI's `response_format`, or one of the type `regex` or `grammar`."""
    return None if (part := format_part(response_format)) is None else joined(part)


def format_part(response_format: object) -> Part | None:
    match plain(response_format, "response_format"):
        case None | {"type": "text"}:
            return None
        case {"type": "json_schema", "json_schema": {"schema": schema}} | {
            "type": "json_schema" | "json_object",
            "schema": schema,
        }:
            return schema_part(schema, "the schema of response_format")
        case {"type": "json_object"}:
            return schema_part({"type": "object"}, "response_format")
        case {"type": "regex", "regex": str(regex)}:
            with from_the_extra("a grammar"):
                from llguidance import regex_to_lark
            part = lark_part(f"start: /{regex_to_lark(regex, 'dw')}/" if regex else 'start: ""')
            return _checked(part, "the regex of response_format")
        case {"type": "grammar", "grammar": str(lark)}:
            return _checked(lark_part(lark), "the grammar of response_format")
    raise InputError(
        f"response_format is {response_format!r:.200}.\n"
        "Fix: pass {'type': 'json_schema', 'json_schema': {'schema': ...}}, "
        "{'type': 'json_object'}, {'type': 'regex', 'regex': ...}, "
        "{'type': 'grammar', 'grammar': ...} or {'type': 'text'}."
    )


def schema_part(schema: object, subject: str) -> Part:
    if not isinstance(schema := {} if schema is True else schema, dict):
        raise refusal(subject, f"it is {schema!r:.80}, where a JSON schema is a dict")
    own = schema.get("x-guidance")
    options = (own if isinstance(own, dict) else {}) | _ONE_LINE
    if not re.search(r'"(allOf|oneOf)":', json.dumps(schema)):  # whose meaning closing would change
        schema = _closed(schema)
    return _checked({"json_schema": schema | {"x-guidance": options}}, subject)


def lark_part(text: str) -> Part:
    return {"lark_grammar": text}


def joined(first: Part, named: Mapping[str, Part] | None = None) -> str:
    others = [{"name": name} | part for name, part in (named or {}).items()]
    return json.dumps({"grammars": [first, *others]})


def refusal(subject: str, reason: str) -> InputError:
    return InputError(f"{subject} cannot be used: {reason.strip():.500}\nFix: correct it.")


def _checked(part: Part, subject: str) -> Part:
    with from_the_extra("a grammar"):  # here, so that a start does not wait for it
        from llguidance import LLMatcher

    if reason := LLMatcher.validate_grammar(joined(part)):
        raise refusal(subject, reason)
    return part


def _closed(schema: Any) -> Any:
    """An object that lists its properties gets no others, which a model could invent for ever."""
    if not isinstance(schema, dict) or "anyOf" in schema:
        return schema
    closed = {"items": _closed(schema["items"])} if "items" in schema else {}
    for key in ("properties", "$defs", "definitions"):
        if isinstance(inner := schema.get(key), dict):
            closed[key] = {name: _closed(x) for name, x in inner.items()}
    listed, required = closed.get("properties"), schema.get("required", [])
    complete = listed and isinstance(required, list) and all(f"{x}" in listed for x in required)
    if complete and not schema.keys() & _OPENING:
        closed["additionalProperties"] = False
    return schema | closed
