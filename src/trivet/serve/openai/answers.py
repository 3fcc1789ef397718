"""Starts the answers to one HTTP request, reads them together, and never lets one outlive it."""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from trivet.errors import InputError, ResourceError
from trivet.llm.requests import BusyError, Completion, ContextError, Event, Request
from trivet.serve.failures import Failure
from trivet.serve.openai.fields import TOO_LONG, Fields, blaming

if TYPE_CHECKING:
    from trivet.serve.catalogue import Served
    from trivet.serve.generators import Generator, Stream

_T = TypeVar("_T")
_SCHEMAS = "response_format", "text", "tools"
_SUBJECT = re.compile(r"(?:the (?:\w+ of (?=response_format))?)?(\w+)((?:\[\d+\]|\.\w+)*)")
"""What a message of the library's begins with: the argument that is wrong, and where in it."""
_PARAMS = {name: name for name in ("tools", "tool_choice", "logit_bias", "stop")}
_PARAMS |= {"parameters": "tools"}


class Answers:
    """Made in a request's task, whose end cancels them: a client that leaves ends that task."""

    def __init__(self, generator: Generator) -> None:
        self.generator, self._over = generator, False
        self._streams: list[Stream] = []
        self._readers: list[asyncio.Task[None]] = []
        task = asyncio.current_task()
        assert task is not None
        task.add_done_callback(lambda _: self._cancel())

    def start(self, requests: Iterable[Request], grammar_param: str) -> None:
        """On a worker thread, which the task may not have waited for."""
        self._grammar_param = grammar_param
        for request in requests:
            self._streams.append(stream := self.generator.start(request))
            if self._over:
                stream.cancel()
                return

    async def __aiter__(self) -> AsyncIterator[tuple[int, Event]]:
        """Each event with the number of its answer. The first answer that fails raises."""
        if (left := len(self._streams)) == 1:
            async for event in self._streams[0]:
                yield 0, self._checked(event)
            return
        merged = asyncio.Queue[tuple[int, Event | Exception]]()

        async def read(number: int, stream: Stream) -> None:
            try:
                async for event in stream:
                    merged.put_nowait((number, event))
            except Exception as error:
                merged.put_nowait((number, error))

        self._readers = [asyncio.create_task(read(*x)) for x in enumerate(self._streams)]
        while left:
            number, found = await merged.get()
            left -= isinstance(found, Completion)
            yield number, self._checked(found)

    async def whole(self) -> list[list[Event]]:
        events: list[list[Event]] = [[] for _ in self._streams]
        async for number, event in self:
            events[number].append(event)
        return events

    def _checked(self, event: Event | Exception) -> Event:
        if isinstance(event, Exception):
            raise event
        if isinstance(event, Completion):
            if event.error is not None:
                with blaming(self._grammar_param):  # all other input was checked at the start
                    raise event.error
            if event.finish_reason in ("cancelled", "error"):
                raise Failure(503, "the model stopped before the answer ended.\nFix: try again.")
        return event

    def _cancel(self) -> None:
        self._over = True
        for stream in self._streams:
            stream.cancel()
        for reader in self._readers:
            reader.cancel()


async def started(served: Served, start: Callable[..., _T], fields: Fields, *args: object) -> _T:
    """A grammar can take seconds to compile, and no request without one waits for that."""
    call = served.call_aside if any(map(fields.has, _SCHEMAS)) else served.call
    return await call(start, fields, *args)


@contextmanager
def naming(
    prompt_param: str, length_param: str | None, params: Mapping[str, str] = {}
) -> Iterator[None]:
    """Gives a refusal the field that caused it. `params` has a route's own names for subjects."""
    try:
        yield
    except BusyError:
        raise
    except ContextError as error:
        raise Failure(400, str(error), prompt_param, TOO_LONG) from None
    except ResourceError as error:  # the KV cache is shorter than the context
        raise Failure(400, str(error), length_param or prompt_param, TOO_LONG) from None
    except InputError as error:
        subject, within = found.groups() if (found := _SUBJECT.match(str(error))) else ("", "")
        param = {**_PARAMS, **params}.get(subject)
        param = prompt_param if param is None else param + within * (param == subject)
        raise Failure(400, str(error), param, "invalid_value") from None
