"""What goes into the engine and what comes out. All of it can be pickled."""

from __future__ import annotations

import reprlib
import secrets
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Literal, NamedTuple, TypeAlias

from trivet.errors import InputError, ResourceError
from trivet.llm.sampling import Sampling
from trivet.llm.text.streamer import checked_stops
from trivet.llm.text.tokenizer import token_ids

FinishReason: TypeAlias = Literal["stop", "length", "tool_calls", "cancelled", "error"]


class ContextError(InputError):
    """A prompt does not fit the model's context."""


class BusyError(ResourceError):
    """The engine takes no more requests for now."""


class Token(NamedTuple):
    """A token that was generated."""

    id: int
    logprob: float
    top: tuple[tuple[int, float], ...]
    """The likeliest tokens in its place, with their log-probabilities, if any were asked for."""
    text: str
    """What became safe to show with it, which may be more or less than its own text."""


@dataclass(frozen=True)
class Request:
    """All that decides an answer, given the model. A seed is drawn here if one is needed."""

    prompt: tuple[int, ...]
    sampling: Sampling
    max_tokens: int | None = 64
    """None for as many as the context and the cache hold."""
    stop: tuple[str, ...] = ()
    ignore_eos: bool = False
    generated: tuple[Token, ...] = ()
    """What another engine has answered so far. It is part of the completion, but not told again."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "prompt", token_ids(self.prompt))
        if self.max_tokens is not None:
            object.__setattr__(self, "max_tokens", _count(self.max_tokens))
        object.__setattr__(self, "stop", checked_stops(self.stop))
        if self.sampling.seed is None and self.sampling.temperature:
            object.__setattr__(self, "sampling", replace(self.sampling, seed=secrets.randbits(63)))


@dataclass(frozen=True)
class Completion:
    """The answer to one prompt. Two are equal if they say the same, however they were computed."""

    text: str
    token_ids: list[int]
    """They include the token that ended the text, or completed a stop string."""
    logprobs: list[float]
    finish_reason: FinishReason
    top_logprobs: list[dict[int, float]] = field(default_factory=list)
    """For each token, if `top_logprobs` asked for them."""
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    reasoning: str = ""
    """What a model that thinks first wrote before its answer."""
    prompt_tokens: int = 0
    cached_tokens: int = field(default=0, compare=False)
    """How many of the prompt's tokens the prefix cache had."""
    error: Exception | None = field(default=None, compare=False)
    """Why the `finish_reason` is `"error"`, if it is."""


Event: TypeAlias = Token | Completion


def _count(given: Any) -> int:
    if isinstance(given, bool) or not isinstance(given, Integral) or int(given) < 1:
        raise InputError(
            f"max_tokens is {reprlib.repr(given)}.\n"
            f"Fix: pass a whole number of at least 1, or None for as many as fit."
        )
    return int(given)
