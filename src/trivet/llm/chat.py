"""Turns a conversation into a prompt, a grammar for the reply, and a parser of it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trivet.errors import InputError, ModelError
from trivet.llm.text.dialects import Dialect, call_id
from trivet.llm.text.messages import Tool, plain, read_messages, read_tools, with_texts, wrong
from trivet.llm.text.replies import THINK, THOUGHT, Calling, Parser, Thinking

if TYPE_CHECKING:
    from trivet.frontends.checkpoints import Checkpoint
    from trivet.llm.text import Tokenizer
    from trivet.llm.text.templates import Template


@dataclass(frozen=True)
class Prepared:
    prompt_ids: list[int]
    grammar: str | None
    parser: Callable[[], Parser]


class Chat:
    """`chat_template` is Jinja, a file of it, or the name of one of the checkpoint's own."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        tokenizer: Tokenizer,
        chat_template: str | os.PathLike[str] | None = None,
    ) -> None:
        self._checkpoint, self._tokenizer = checkpoint, tokenizer
        self._variables = {"add_generation_prompt": True, "documents": None, **tokenizer.roles}
        self._loaded: dict[str, tuple[Template, Dialect]] = {}
        self._given = None if chat_template is None else self._read(chat_template)
        if self._given is not None:
            self._template(with_tools=False)

    def prepare(
        self,
        messages: object,
        tools: object = None,
        tool_choice: object = None,
        response_format: object = None,
        parallel_tool_calls: bool | None = None,
        **template_options: Any,
    ) -> Prepared:
        """A forced reply has one call unless `parallel_tool_calls`, and a free one any number."""
        if not isinstance(parallel_tool_calls, bool | None):
            raise wrong("parallel_tool_calls", parallel_tool_calls, "True or False")
        conversation, offered = read_messages(messages), read_tools(tools)
        allowed, forced = _allowed(tool_choice, offered)
        template, dialect = self._template(with_tools=bool(allowed))
        conversation, listed = dialect.adapted(conversation, [*offered.values()] if allowed else [])
        given = plain(template_options, "an option of the template")
        given |= {"messages": conversation, "tools": listed}
        text = template.render(self._variables | with_texts(given, self._tokenizer.quoted))
        prompt_ids, thinking = self._tokenizer.encode(text, False), self._thinking(template, text)
        grammar, syntax = None, dialect.syntax
        if allowed or response_format is not None:
            from trivet.llm.text import forcing
            from trivet.llm.text.grammars import format_part

            if (answer := format_part(response_format)) or forced:
                answer, several = None if forced else answer, bool(parallel_tool_calls)
                grammar = forcing.reply_grammar(thinking, answer, syntax, allowed, several)
            elif any(map(forcing.is_strict, allowed.values())):
                several = parallel_tool_calls is not False
                grammar = forcing.watching_grammar(thinking, syntax, allowed, several)
                syntax = replace(syntax, bare=not syntax.opener)  # only what was held is a call
        most = 1 if parallel_tool_calls is False else None
        calling = Calling(syntax, {*allowed}, call_id(prompt_ids), most) if allowed else None
        return Prepared(prompt_ids, grammar, partial(Parser, thinking, calling))

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_loaded": {}}

    def _thinking(self, template: Template, prompt: str) -> Thinking:
        if THOUGHT not in template.source and THINK not in template.source:
            return Thinking.MAYBE if self._tokenizer.has(THINK) else Thinking.NEVER
        if (prompt := prompt.rstrip()).endswith(THINK):
            return Thinking.BEGUN
        return Thinking.NEVER if prompt.endswith(THOUGHT) else Thinking.MAYBE

    def _template(self, with_tools: bool) -> tuple[Template, Dialect]:
        from trivet.llm.text.templates import Template

        name = self._checkpoint.name
        source = (
            self._given or (with_tools and self._own.get("tool_use")) or self._own.get("default")
        )
        if not source:
            named = f", or as the name {' or '.join(map(repr, self._own))}" if self._own else ""
            raise InputError(
                f"{name} has no {'default ' if self._own else ''}chat template.\n"
                f"Fix: use an instruction-tuned model, continue a text (generate, /v1/completions),"
                f" or load the model with a chat_template, as Jinja{named}."
            )
        if source not in self._loaded:
            if self._given:
                template = Template(source, "chat_template", InputError)
            else:
                template = Template(source, f"the chat template of {name}", ModelError)
            self._loaded[source] = template, Dialect(template, self._variables)
        return self._loaded[source]

    @cached_property
    def _own(self) -> dict[str, str]:
        """The checkpoint's templates, by name."""
        checkpoint, key = self._checkpoint, "tokenizer.chat_template"
        found: dict[Any, object]
        if key in checkpoint.metadata:
            keys = {"default": key, "tool_use": f"{key}.tool_use"}
            found = {name: checkpoint.metadata.get(key) for name, key in keys.items()}
        elif default := checkpoint.text("chat_template.jinja"):
            for_tools = checkpoint.text("additional_chat_templates/tool_use.jinja")
            found = {"default": default, "tool_use": for_tools}
        else:
            files = map(checkpoint.json, ("tokenizer_config.json", "chat_template.json"))
            listed = (x.get("chat_template") for x in files if isinstance(x, dict))
            match next(filter(None, listed), None):
                case list(entries):
                    found = {x.get("name"): x.get("template") for x in entries if type(x) is dict}
                case dict(by_name):
                    found = by_name
                case single:
                    found = {"default": single}
        return {name: text for name, text in found.items() if isinstance(text, str)}

    def _read(self, given: object) -> str:
        if isinstance(given, str) and ("{{" in given or "{%" in given):
            return given
        if isinstance(given, str) and given in self._own:
            return self._own[given]
        wanted = "a Jinja template, or the path of one"
        if not isinstance(given, str | os.PathLike):
            raise wrong("chat_template", given, wanted)
        try:
            text = Path(given).read_text("utf-8-sig")
        except (OSError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else "it is not text"
            raise wrong("chat_template", given, f"{wanted} (as a file: {reason})") from None
        if not text:
            raise wrong("chat_template", given, f"{wanted} (this file is empty)")
        return text


def _allowed(tool_choice: object, tools: Mapping[str, Tool]) -> tuple[Mapping[str, Tool], bool]:
    """The tools that the reply may call, and whether it must."""
    match plain(tool_choice, "tool_choice"):
        case None | "auto":
            return tools, False
        case "none":
            return {}, False
        case "required" if tools:
            return tools, True
        case {"function": {"name": str(name)}} | {"name": str(name)} if name in tools:
            return {name: tools[name]}, True
    if not tools:
        raise wrong("tool_choice", tool_choice, "some tools with it")
    raise wrong(
        "tool_choice",
        tool_choice,
        "'auto', 'none', 'required' or {'type': 'function', 'function': {'name': ...}}, "
        f"with one of {', '.join(map(repr, tools)):.200}",
    )
