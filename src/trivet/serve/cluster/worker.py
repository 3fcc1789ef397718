"""The far side of a replica: an engine that takes orders, and reports its steps, in batches."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from blake3 import blake3

import trivet
from trivet.errors import Error
from trivet.llm.requests import Completion, Event, FinishReason, Request, Token

if TYPE_CHECKING:
    from trivet.llm.budget import Budget
    from trivet.llm.engine import Stats
    from trivet.llm.jobs import Job
    from trivet.llm.model import LLM
    from trivet.llm.text import Tokenizer

HEARTBEAT = 1.0
"""The most seconds between two reports."""


@dataclass(frozen=True)
class Identity:
    """What decides a replica's answers, and what it has room for."""

    version: str
    fingerprint: str
    spelling: str
    budget: Budget
    vocabulary: int


class End(NamedTuple):
    """What a `Completion` has beyond its tokens, which have travelled already."""

    reason: FinishReason
    cached: int = 0
    error: Exception | None = None


Order: TypeAlias = tuple[int, Request | None]
"""Starts the request of that number, or with None cancels it."""
News: TypeAlias = tuple[int, Token | End]


class Report(NamedTuple):
    news: list[News]
    stats: Stats


def spelling(tokenizer: Tokenizer) -> str:
    """A hash of how tokens become text and end it, which a model's fingerprint does not cover."""
    pieces = [*map(tokenizer.token_bytes, range(tokenizer.size))]
    return blake3(repr((sorted(tokenizer.ends), pieces)).encode()).hexdigest()


class Worker:
    """One thread may `send` while another waits in `collect`."""

    def __init__(self, llm: LLM) -> None:
        self._engine = engine = llm.engine
        self.identity = Identity(
            trivet.__version__, llm.fingerprint, spelling(llm.tokenizer), *engine.admission.terms
        )
        self._jobs: dict[int, Job] = {}
        self._step: list[News] = []
        """Of the step that is under way."""
        self._news: list[News] = []
        self._changed = threading.Condition()
        self._failure: Exception | None = None
        threading.Thread(target=self._serve, name="trivet-engine", daemon=True).start()

    def send(self, orders: Sequence[Order]) -> None:
        for number, request in orders:
            if request is not None:
                self._start(number, request)
            elif (job := self._jobs.get(number)) is not None:
                self._engine.cancel(job)

    def collect(self) -> Report:
        """Of all steps since the last call. The engine goes on while a report is on its way."""
        with self._changed:
            self._changed.wait_for(lambda: self._news or self._failure, HEARTBEAT)
            if self._failure is not None:
                raise Error(f"its engine has stopped with {self._failure!r}")
            news, self._news = self._news, []
        return Report(news, self._engine.stats())

    def close(self) -> None:
        self._engine.close()
        self._engine.cancel(*self._jobs.copy().values())

    def _start(self, number: int, request: Request) -> None:
        try:
            job = self._engine.admission.generation(request, partial(self._hear, number))
        except Exception as error:
            self._publish([(number, End("error", error=_portable(error)))])
        else:
            self._jobs[number] = job
            self._engine.enqueue(job)  # the front door bounds the queue

    def _hear(self, number: int, event: Event) -> None:
        if isinstance(event, Completion):
            del self._jobs[number]
            error = None if event.error is None else _portable(event.error)
            self._step.append((number, End(event.finish_reason, event.cached_tokens, error)))
        else:
            self._step.append((number, event))

    def _serve(self) -> None:
        try:
            self._engine.serve(self._after_step)
        except Exception as error:
            with self._changed:
                self._failure = error
                self._changed.notify()

    def _after_step(self) -> None:
        if self._step:
            news, self._step = self._step, []
            self._publish(news)

    def _publish(self, news: list[News]) -> None:
        with self._changed:
            self._news += news
            self._changed.notify()


def _portable(error: Exception) -> Exception:
    """An error that could not be pickled would take the whole report with it."""
    return error if isinstance(error, Error) else Error(f"a replica failed with {error!r}")
