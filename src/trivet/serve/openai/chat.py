"""/v1/chat/completions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import Response

from trivet.llm.requests import Completion, Event
from trivet.serve.openai.answers import Answers, started
from trivet.serve.openai.choices import Choices, Names
from trivet.serve.openai.conversations import Conversation, Params, Reply, template_options
from trivet.serve.openai.fields import Fields, unsupported, wrong
from trivet.serve.openai.models import addressed
from trivet.serve.openai.options import HARMLESS, MOST_ALTERNATIVES, read_options, wants_usage

if TYPE_CHECKING:
    from trivet.serve.limits import Limits
    from trivet.serve.openai.wire import Json

_NAMES = Names("chatcmpl-", "chat.completion", "chat.completion.chunk")
_LACKING: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("audio", "chat_template", "moderation", "web_search_options"), ()),
    "best_of": (1,),
    "function_call": ("none",),
    "functions": ([],),
    "modalities": (["text"],),
    "store": (False,),
    "verbosity": ("medium",),
}


async def complete(request: Request) -> Response:
    fields, served, limits = await addressed(request, "decoder")
    answers = Answers(served.model)
    choices = await started(served, _start, fields, limits, answers)
    return await choices.response(served, answers)


def _start(fields: Fields, limits: Limits, answers: Answers) -> Choices:
    effort = fields.optional("reasoning_effort", str)
    conversation = Conversation(
        Params("messages", "response_format"),
        _messages(fields),
        fields.optional("tools", list),
        fields.take("tool_choice"),
        fields.optional("response_format", dict),
        fields.optional("parallel_tool_calls", bool),
        template_options(fields, limits, effort, "reasoning_effort"),
    )
    with_logprobs = fields.flag("logprobs")
    alternatives = fields.whole("top_logprobs", 0, MOST_ALTERNATIVES) or 0
    if alternatives and not with_logprobs:
        raise wrong("top_logprobs", alternatives, "logprobs=true with it")
    length = "max_completion_tokens" if fields.has("max_completion_tokens") else "max_tokens"
    options = read_options(fields, limits, length, alternatives=alternatives)
    streamed, usage = fields.flag("stream"), wants_usage(fields)
    fields.finish((*HARMLESS, "max_tokens", "prediction"), _LACKING)
    replies = conversation.start(answers, options, limits, with_logprobs)
    listed = [_Choice(*numbered) for numbered in enumerate(replies)]
    return Choices(_NAMES, listed, options.choices, streamed, usage)


def _messages(fields: Fields) -> list[object]:
    """The library checks the rest, but would pass these on to a template that ignores them."""
    messages: list[object] = fields.required("messages", list)
    for number, message in enumerate(messages):
        for name in ("audio", "function_call"):
            if isinstance(message, dict) and message.get(name) is not None:
                raise unsupported(f"messages[{number}].{name}", "it takes content and tool_calls")
    return messages


class _Choice:
    def __init__(self, index: int, reply: Reply) -> None:
        self._index, self._reply = index, reply

    @property
    def completion(self) -> Completion:
        return self._reply.completion

    @property
    def reasoning_tokens(self) -> int:
        return self._reply.reasoning_tokens

    def whole(self, events: Sequence[Event]) -> Json:
        deltas = [self._reply.push(event) for event in events]
        content, calls = "".join(x.content for x in deltas), deltas[-1].tool_calls
        message: Json = {"role": "assistant", "content": content, "refusal": None}
        if reasoning := "".join(x.reasoning for x in deltas):
            message["reasoning_content"] = reasoning
        if calls:
            message |= {"content": content or None, "tool_calls": calls}
        return self._around("message", message, self._reason(bool(calls)))

    def opening(self) -> list[Json]:
        delta = {"role": "assistant", "content": ""}
        return [{"index": self._index, "delta": delta, "logprobs": None, "finish_reason": None}]

    def chunks(self, event: Event) -> list[Json]:
        delta, said = self._reply.push(event), {}
        if delta.reasoning:
            said["reasoning_content"] = delta.reasoning
        if delta.content:
            said["content"] = delta.content
        chunks = [self._around("delta", said)] if said else []
        if isinstance(event, Completion):
            calls = [call | {"index": n} for n, call in enumerate(delta.tool_calls)]
            chunks += [self._around("delta", {"tool_calls": [call]}) for call in calls]
            chunks.append(self._around("delta", {}, self._reason(bool(calls))))
        return chunks

    def _around(self, key: str, said: Json, reason: str | None = None) -> Json:
        entries = self._reply.logprobs()
        logprobs = {"content": entries, "refusal": None} if entries else None
        return {"index": self._index, key: said, "logprobs": logprobs, "finish_reason": reason}

    def _reason(self, calls: bool) -> str:
        reason = self.completion.finish_reason
        return "tool_calls" if calls and reason == "stop" else reason
