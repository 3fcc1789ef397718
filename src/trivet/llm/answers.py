"""Waits for the answers of one call of `generate` or `chat`, whole or piece by piece."""

from __future__ import annotations

import warnings
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trivet.llm.chat import Prepared
    from trivet.llm.engine import Engine
    from trivet.llm.jobs import Job
    from trivet.llm.requests import Completion, FinishReason, Token
    from trivet.llm.text.replies import Delta


class Piece(str):
    """A part of a streamed answer. It is the new text, which may be empty."""

    prompt: int = 0
    """Which of the call's prompts it answers."""
    token_ids: Sequence[int] = ()
    logprobs: Sequence[float] = ()
    reasoning: str = ""
    tool_calls: Sequence[dict[str, Any]] = ()
    completion: Completion | None = None
    """The whole answer, on its last piece."""

    @property
    def text(self) -> str:
        return str(self)

    @property
    def finish_reason(self) -> FinishReason | None:
        return None if self.completion is None else self.completion.finish_reason


def completions(engine: Engine, jobs: Sequence[Job]) -> list[Completion]:
    try:
        for job in jobs:
            engine.enqueue(job)
        done = [_completion(engine, job) for job in jobs]
    finally:
        engine.cancel(*jobs)
    raise_if_all_failed(jobs)
    _warn_of_failures(jobs, stacklevel=4)
    return done


def pieces(engine: Engine, jobs: Sequence[Job]) -> Generator[Piece, None, None]:
    """A piece for each token, and a last one for each job. Closing it cancels the jobs."""
    told = dict.fromkeys(range(len(jobs)), 0)

    def fresh() -> list[int]:
        return [n for n, count in told.items() if jobs[n].completion or len(jobs[n].made) > count]

    try:
        for job in jobs:
            engine.enqueue(job)
        while told:
            engine.wait(fresh)
            for number in fresh():
                completion = jobs[number].completion  # first, since `made` may yet grow
                for token in jobs[number].made[told[number] :]:
                    told[number] += 1
                    yield _piece(number, token)
                if completion is not None:
                    del told[number]
                    if not told:
                        raise_if_all_failed(jobs)
                    last = Piece()
                    last.prompt, last.completion = number, completion
                    yield last
    finally:
        engine.cancel(*jobs)
    _warn_of_failures(jobs, stacklevel=3)


def parsed(completion: Completion, prepared: Prepared) -> Completion:
    """With the model's reasoning and its calls of tools taken out of the text."""
    parser = prepared.parser()
    return _with(completion, parser.push(completion.text) + parser.finish())


def parsed_pieces(
    stream: Generator[Piece, None, None], prepared: Prepared
) -> Generator[Piece, None, None]:
    parser = prepared.parser()
    whole = parser.push("")
    with closing(stream):
        for raw in stream:
            delta = parser.push(raw.text) if raw.completion is None else parser.finish()
            whole += delta
            piece = Piece(delta.content)
            piece.token_ids, piece.logprobs = raw.token_ids, raw.logprobs
            piece.reasoning, piece.tool_calls = delta.reasoning, delta.tool_calls
            piece.completion = raw.completion and _with(raw.completion, whole)
            yield piece


def raise_if_all_failed(jobs: Sequence[Job]) -> None:
    if jobs and jobs[0].error is not None and all(job.error is not None for job in jobs):
        raise jobs[0].error


def _warn_of_failures(jobs: Sequence[Job], stacklevel: int) -> None:
    if failed := [number for number, job in enumerate(jobs) if job.error is not None]:
        warnings.warn(
            f"{len(failed)} of {len(jobs)} prompts failed, and their completions have the "
            f"finish_reason 'error'. The first is prompt {failed[0]}: {jobs[failed[0]].error}",
            stacklevel=stacklevel,
        )


def _completion(engine: Engine, job: Job) -> Completion:
    engine.wait(lambda: job.completion)
    assert job.completion is not None
    return job.completion


def _piece(number: int, token: Token) -> Piece:
    piece = Piece(token.text)
    piece.prompt, piece.token_ids, piece.logprobs = number, (token.id,), (token.logprob,)
    return piece


def _with(completion: Completion, delta: Delta) -> Completion:
    calls, reason = list(delta.tool_calls), completion.finish_reason
    return replace(
        completion,
        text=delta.content,
        reasoning=delta.reasoning,
        tool_calls=calls,
        finish_reason="tool_calls" if calls and reason == "stop" else reason,
    )
