"""What chat and completions share: an envelope around their choices, whole or in chunks."""

from __future__ import annotations

import time
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

from starlette.responses import Response

from trivet.serve.openai import wire
from trivet.serve.openai.wire import Json

if TYPE_CHECKING:
    from trivet.llm.requests import Completion, Event
    from trivet.serve.catalogue import Served
    from trivet.serve.openai.answers import Answers


class Choice(Protocol):
    """Writes one answer in a route's shape: by `whole`, or by `opening` and then `chunks`."""

    @property
    def completion(self) -> Completion: ...

    @property
    def reasoning_tokens(self) -> int: ...

    def whole(self, events: Sequence[Event]) -> Json: ...

    def opening(self) -> list[Json]: ...

    def chunks(self, event: Event) -> list[Json]: ...


class Names(NamedTuple):
    """The start of a route's ids, and what it calls its objects."""

    prefix: str
    whole: str
    chunk: str


@dataclass(frozen=True)
class Choices:
    names: Names
    listed: Sequence[Choice]
    per_prompt: int
    streamed: bool
    streams_usage: bool

    async def response(self, served: Served, answers: Answers) -> Response:
        head = {
            "id": wire.new_id(self.names.prefix),
            "object": self.names.chunk if self.streamed else self.names.whole,
            "created": int(time.time()),
            "model": served.name,
            "system_fingerprint": answers.generator.fingerprint,
        }
        if self.streamed:
            return wire.Events(self._events(head, answers))
        return await served.call(self._whole, head, await answers.whole())

    def _whole(self, head: Json, events: Sequence[Sequence[Event]]) -> Response:
        choices = [choice.whole(own) for choice, own in zip(self.listed, events, strict=True)]
        return wire.whole(head | {"usage": self._usage()}, choices=choices)

    async def _events(self, head: Json, answers: Answers) -> AsyncGenerator[bytes, None]:
        """The envelope is serialized once, and not for each token."""
        empty: Json = head | ({"usage": None} if self.streams_usage else {}) | {"choices": []}
        before = f"data: {wire.dumps(empty).removesuffix(']}')}"

        def written(chunks: list[Json]) -> bytes:
            return "".join([f"{before}{wire.dumps(chunk)}]}}\n\n" for chunk in chunks]).encode()

        if opening := [chunk for choice in self.listed for chunk in choice.opening()]:
            yield written(opening)
        async for number, event in answers:
            if chunks := self.listed[number].chunks(event):
                yield written(chunks)
        usage = wire.event(empty | {"usage": self._usage()}) if self.streams_usage else b""
        yield usage + wire.DONE

    def _usage(self) -> Json:
        """A prompt counts once, however many choices it has."""
        firsts = [choice.completion for choice in self.listed[:: self.per_prompt]]
        read = sum(x.prompt_tokens for x in firsts)
        made = sum(len(choice.completion.token_ids) for choice in self.listed)
        return {
            "prompt_tokens": read,
            "completion_tokens": made,
            "total_tokens": read + made,
            "prompt_tokens_details": {"cached_tokens": sum(x.cached_tokens for x in firsts)},
            "completion_tokens_details": {
                "reasoning_tokens": sum(choice.reasoning_tokens for choice in self.listed)
            },
        }
