"""What chat and responses share: starting the replies to a conversation, and parting them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from trivet.llm.prompts import variables
from trivet.llm.requests import Completion, Event
from trivet.llm.text.messages import read_tools
from trivet.serve.openai import logprobs
from trivet.serve.openai.answers import Answers, naming
from trivet.serve.openai.fields import (
    TOO_LONG,
    Fields,
    blaming,
    check_json,
    check_schema,
    unsupported,
    wrong,
)

if TYPE_CHECKING:
    from trivet.llm.text import Tokenizer
    from trivet.llm.text.replies import Delta, Parser
    from trivet.serve.limits import Limits
    from trivet.serve.openai.options import Options
    from trivet.serve.openai.wire import Json

_EFFORTS: dict[str, Json] = {"none": {"enable_thinking": False}, "medium": {}}
"""A model thinks as much as it does, or not at all."""


class Params(NamedTuple):
    """What a route calls these."""

    messages: str
    format: str


@dataclass(frozen=True)
class Conversation:
    """In the form that chat completions have."""

    params: Params
    messages: list[Any]
    tools: list[Any] | None
    tool_choice: object
    format: Json | None
    parallel: bool | None
    template_options: Json

    def start(
        self, answers: Answers, options: Options, limits: Limits, with_logprobs: bool
    ) -> list[Reply]:
        generator, (messages, form) = answers.generator, self.params
        check_json(messages, self.messages, limits.text, TOO_LONG)
        check_json("tool_choice", self.tool_choice, limits.schema)
        check_schema("tools", self.tools, limits)
        check_schema(form, self.format, limits)
        binding = "tools" if self.format in (None, {"type": "text"}) else form
        own = {"messages": messages, "response_format": form, "grammar": binding}
        with naming(messages, options.length_param, own):
            tools, choice = self._offered()
            parallel = False if isinstance(choice, dict) else self.parallel
            prepared = generator.chat.prepare(
                self.messages, tools, choice, self.format, parallel, **self.template_options
            )
            requests = options.requests(prepared.prompt_ids, generator.context, prepared.grammar)
            answers.start(requests, binding)
        tokenizer = generator.tokenizer if with_logprobs else None
        return [Reply(prepared.parser(), tokenizer) for _ in requests]

    def _offered(self) -> tuple[list[Any] | None, object]:
        """The tools and the choice among them, where `allowed_tools` leaves only some."""
        match self.tool_choice:
            case {"type": "allowed_tools", "allowed_tools": given}:
                fields = Fields(given, "tool_choice.allowed_tools")
            case {"type": "allowed_tools"}:
                fields = Fields(self.tool_choice, "tool_choice")
            case _:
                return self.tools, self.tool_choice
        known, allowed = read_tools(self.tools), {}
        for tool in fields.required("tools", list):
            match tool:
                case {"function": {"name": str(name)}} | {"name": str(name)} if name in known:
                    allowed[name] = known[name]
                case _:
                    raise wrong(fields.path("tools"), tool, "functions that are among the tools")
        return [*allowed.values()], fields.choice("mode", ("auto", "required"))


class Reply:
    """Follows one answer, and parts its text into reasoning, content and calls."""

    completion: Completion

    def __init__(self, parser: Parser, tokenizer: Tokenizer | None) -> None:
        """With a tokenizer, it keeps log-probabilities."""
        self._parser, self._tokenizer = parser, tokenizer
        self._tokens = self.reasoning_tokens = 0
        self._logprobs: list[Json] = []

    def push(self, event: Event) -> Delta:
        if isinstance(event, Completion):
            self.completion, delta = event, self._parser.finish()
        else:
            self._tokens += 1
            delta = self._parser.push(event.text)
            if self._tokenizer is not None:
                self._logprobs.append(logprobs.entry(self._tokenizer, event))
        if delta.reasoning:
            self.reasoning_tokens = self._tokens
        return delta

    def logprobs(self) -> list[Json] | None:
        """Of the tokens since it was last asked."""
        taken, self._logprobs = self._logprobs, []
        return None if self._tokenizer is None else taken


def template_options(fields: Fields, limits: Limits, effort: str | None, param: str) -> Json:
    """They are data for the server's template, which no request can replace."""
    name = "chat_template_kwargs"
    given = fields.optional(name, dict) or {}
    check_json(name, given, limits.schema)
    if effort is not None and effort not in _EFFORTS:
        raise unsupported(param, f"it is {effort!r:.40}, and only 'none' and 'medium' can be had")
    with blaming(name):
        return _EFFORTS[effort or "medium"] | dict(variables(given))
