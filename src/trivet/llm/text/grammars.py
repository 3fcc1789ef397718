"""Writes what a reply must look like as a grammar for llguidance."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from trivet.errors import InputError
from trivet.llm.extras import from_the_extra
from trivet.llm.text.messages import plain

with from_the_extra("a grammar"):
    from llguidance import LLMatcher, LLParserLimits, regex_to_lark

LIMITS = LLParserLimits(verbose_errors=False)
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
    *("allOf", "anyOf", "oneOf", "$ref", "enum", "const"),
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
    return _checked({"json_schema": _closed(schema) | {"x-guidance": options}}, subject)


def lark_part(text: str) -> Part:
    return {"lark_grammar": text}


def joined(first: Part, named: Mapping[str, Part] | None = None) -> str:
    others = [{"name": name} | part for name, part in (named or {}).items()]
    return json.dumps({"grammars": [first, *others]})


def refusal(subject: str, reason: str) -> InputError:
    return InputError(f"{subject} cannot be used: {reason.strip():.500}\nFix: correct it.")


def _checked(part: Part, subject: str) -> Part:
    if reason := LLMatcher.validate_grammar(joined(part), limits=LIMITS):
        raise refusal(subject, reason)
    return part


def _closed(schema: Any, whole: bool = True) -> Any:
    """An object that lists its properties gets no others, which a model could invent for ever."""
    if not isinstance(schema, dict):
        return schema
    closed = {"items": _closed(schema["items"], False)} if "items" in schema else {}
    reusable = ("$defs", "definitions") if whole and '"allOf"' not in json.dumps(schema) else ()
    if schema.keys() & _OPENING - {"additionalProperties", "$ref"}:
        return schema
    for key in ("properties", *reusable):
        if isinstance(inner := schema.get(key), dict):
            closed[key] = {name: _closed(x, False) for name, x in inner.items()}
    listed, required = closed.get("properties"), schema.get("required", [])
    complete = listed and isinstance(required, list) and all(f"{x}" in listed for x in required)
    if complete and not schema.keys() & _OPENING:
        closed["additionalProperties"] = False
    return schema | closed
