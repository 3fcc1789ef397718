"""/v1/completions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import Response

from trivet.llm.requests import Completion, Event, Token
from trivet.llm.text.grammars import grammar_of
from trivet.serve.openai.answers import Answers, naming, started
from trivet.serve.openai.choices import Choices, Names
from trivet.serve.openai.fields import Fields, check_schema, check_size, texts, unsupported
from trivet.serve.openai.logprobs import Columns
from trivet.serve.openai.models import addressed
from trivet.serve.openai.options import HARMLESS, MOST_ALTERNATIVES, read_options, wants_usage

if TYPE_CHECKING:
    from trivet.serve.limits import Limits
    from trivet.serve.openai.wire import Json

_NAMES = Names("cmpl-", "text_completion", "text_completion")
_USUAL_LENGTH = 16
_PARAMS = dict.fromkeys(("response_format", "grammar"), "response_format")


async def complete(request: Request) -> Response:
    fields, served, limits = await addressed(request, "decoder")
    answers = Answers(served.model)
    choices = await started(served, _start, fields, limits, answers)
    return await choices.response(served, answers)


def _start(fields: Fields, limits: Limits, answers: Answers) -> Choices:
    generator, tokenizer = answers.generator, answers.generator.tokenizer
    prompts = texts(fields, "prompt", limits.choices, limits.text)
    echo, top = fields.flag("echo"), fields.whole("logprobs", 0, MOST_ALTERNATIVES)
    if echo and top is not None:
        raise unsupported("echo", "with logprobs, it needs those of the prompt")
    options = read_options(
        fields, limits, "max_tokens", alternatives=top or 0, usual_length=_USUAL_LENGTH
    )
    check_size("n", len(prompts) * options.choices, limits.choices, "choices for all prompts")
    check_schema("response_format", form := fields.optional("response_format", dict), limits)
    streamed, usage = fields.flag("stream"), wants_usage(fields)
    fields.finish(HARMLESS, {"best_of": (1, options.choices), "suffix": ("",)})
    with naming("prompt", options.length_param, _PARAMS):
        grammar = grammar_of(form)
        encoded = (tokenizer.encode(x) if isinstance(x, str) else x for x in prompts)
        requests = [x for ids in encoded for x in options.requests(ids, generator.context, grammar)]
        answers.start(requests, "response_format")
    listed: list[_Choice] = []
    for prompt in prompts:
        text = prompt if isinstance(prompt, str) else tokenizer.decode(prompt)
        for _ in range(options.choices):
            columns = None if top is None else Columns(tokenizer, len(text))
            listed.append(_Choice(len(listed), text if echo else "", columns))
    return Choices(_NAMES, listed, options.choices, streamed, usage)


class _Choice:
    completion: Completion
    reasoning_tokens = 0

    def __init__(self, index: int, echoed: str, columns: Columns | None) -> None:
        self._index, self._echoed, self._columns = index, echoed, columns

    def whole(self, events: Sequence[Event]) -> Json:
        return self._of(events, self._echoed)

    def opening(self) -> list[Json]:
        return [self._of((), self._echoed)] if self._echoed else []

    def chunks(self, event: Event) -> list[Json]:
        silent = isinstance(event, Token) and not event.text and self._columns is None
        return [] if silent else [self._of((event,))]

    def _of(self, events: Sequence[Event], before: str = "") -> Json:
        tokens, reason = [event for event in events if isinstance(event, Token)], None
        if events and isinstance(last := events[-1], Completion):
            self.completion, reason = last, last.finish_reason
        return {
            "index": self._index,
            "text": before + "".join([token.text for token in tokens]),
            "logprobs": self._columns.of(tokens) if self._columns and tokens else None,
            "finish_reason": reason,
        }
