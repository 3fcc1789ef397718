"""/v1/responses, with no state: each request brings its whole conversation."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from itertools import count
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import Response

from trivet.serve.openai import items, wire
from trivet.serve.openai.answers import Answers, started
from trivet.serve.openai.conversations import Conversation, Params, template_options
from trivet.serve.openai.fields import TOO_LONG, Fields, check_json, wrong
from trivet.serve.openai.models import addressed
from trivet.serve.openai.options import HARMLESS, MOST_ALTERNATIVES, read_options
from trivet.serve.openai.output import Output
from trivet.serve.openai.wire import Json

if TYPE_CHECKING:
    from trivet.llm.requests import Event
    from trivet.serve.limits import Limits

_HARMLESS = *HARMLESS, "max_tool_calls", "storage_routing", "stream_options"
"""`max_tool_calls` counts only the tools that OpenAI runs itself."""
_LACKING: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("previous_response_id", "conversation", "prompt", "chat_template"), ()),
    **dict.fromkeys(("access_programs", "background_options", "image", "moderation"), ()),
    "background": (False,),
    "context_management": ([],),
    "store": (False,),
    "truncation": ("disabled",),
}


async def respond(request: Request) -> Response:
    fields, served, limits = await addressed(request, "decoder")
    answers, streamed = Answers(served.model), fields.flag("stream")
    output = await started(served, _start, fields, limits, answers, served.name)
    if not streamed:
        return await served.call(_whole, output, *await answers.whole())
    numbers = count()
    return wire.Events(
        _events(output, answers, numbers),
        lambda body: _written(output.failed(body["error"]), numbers),
    )


def _start(fields: Fields, limits: Limits, answers: Answers, model: str) -> Output:
    instructions, tools = fields.optional("instructions", str), items.tools_of(fields)
    check_json("input", given := fields.take("input", required=True), limits.text, TOO_LONG)
    messages = items.messages_of(given)
    reasoning = fields.section("reasoning")
    effort = reasoning.optional("effort", str)
    reasoning.finish(("summary", "generate_summary", "context"), {"mode": ("standard",)})
    conversation = Conversation(
        Params("input", "text.format"),
        [{"role": "system", "content": instructions}, *messages] if instructions else messages,
        [*map(items.for_chat, tools)],
        _tool_choice(fields),
        items.format_of(fields.section("text")),
        fields.optional("parallel_tool_calls", bool),
        template_options(fields, limits, effort, "reasoning.effort"),
    )
    top = fields.whole("top_logprobs", 0, MOST_ALTERNATIVES) or 0
    with_logprobs = "message.output_text.logprobs" in (fields.optional("include", list) or ())
    options = read_options(fields, limits, "max_output_tokens", alternatives=top, several=False)
    check_json("metadata", metadata := fields.optional("metadata", dict) or {}, limits.schema)
    if not all(isinstance(value, str) for value in metadata.values()):
        raise wrong("metadata", metadata, "an object of strings")
    fields.finish(_HARMLESS, _LACKING)
    (reply,) = conversation.start(answers, options, limits, with_logprobs or bool(top))
    settings = {
        "model": model,
        "system_fingerprint": answers.generator.fingerprint,
        "instructions": instructions,
        "tools": tools,
        "tool_choice": conversation.tool_choice,
        "parallel_tool_calls": conversation.parallel is not False,
        "text": {"format": conversation.format},
        "reasoning": {"effort": effort, "summary": None},
        "temperature": options.sampling.temperature,
        "top_p": options.sampling.top_p,
        "top_logprobs": top,
        "max_output_tokens": options.max_tokens,
        "metadata": metadata,
        "store": False,
        "truncation": "disabled",
    }
    return Output(settings, reply)


def _tool_choice(fields: Fields) -> object:
    """Only what the response can repeat in OpenAI's form."""
    match given := fields.take("tool_choice"):
        case None | str():
            return "auto" if given is None else given
        case {"type": "function", "name": str(name)}:
            return {"type": "function", "name": name}
        case {"type": "allowed_tools", "mode": str(mode), "tools": list(tools)}:
            names = [Fields(tool, "tool_choice.tools").required("name", str) for tool in tools]
            allowed = [{"type": "function", "name": name} for name in names]
            return {"type": "allowed_tools", "mode": mode, "tools": allowed}
    wanted = "'auto', 'none', 'required' or {'type': 'function', 'name': ...}"
    raise wrong("tool_choice", given, wanted)


def _whole(output: Output, events: Sequence[Event]) -> Response:
    deque((told for event in events for told in output.push(event)), maxlen=0)
    return wire.whole(output.response)


async def _events(
    output: Output, answers: Answers, numbers: Iterator[int]
) -> AsyncGenerator[bytes, None]:
    yield _written(output.opening(), numbers)
    async for _, event in answers:
        if written := _written(output.push(event), numbers):
            yield written


def _written(events: Iterable[Json], numbers: Iterator[int]) -> bytes:
    numbered = (event | {"sequence_number": next(numbers)} for event in events)
    return b"".join([f"event: {x['type']}\n".encode() + wire.event(x) for x in numbered])
