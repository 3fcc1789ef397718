"""How a request's tokens are to be chosen."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from trivet.errors import InputError

_HUGE = 1e9
"""Bounds what changes a logit, so that no f32 overflows."""
_RANGES = {
    "temperature": (0, _HUGE),
    "top_p": (0, 1),
    "min_p": (0, 1),
    "presence_penalty": (-_HUGE, _HUGE),
    "frequency_penalty": (-_HUGE, _HUGE),
    "repetition_penalty": (1 / _HUGE, _HUGE),
}


@dataclass(frozen=True)
class Sampling:
    """Bias and penalties come first, then the grammar, temperature, top-k, top-p and min-p."""

    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    """Taken from the logit of each token that has been generated."""
    frequency_penalty: float = 0.0
    """Taken from it once for each time."""
    repetition_penalty: float = 1.0
    """Scales down the logit of each token that has been generated or is in the prompt."""
    logit_bias: Mapping[int, float] | None = None
    """Added to logits. Minus infinity forbids a token."""
    seed: int | None = None
    top_logprobs: int = 0
    grammar: str | None = None
    """In llguidance's form of Lark."""

    def __post_init__(self) -> None:
        checked: dict[str, object] = {
            name: _number(name, getattr(self, name), *limits) for name, limits in _RANGES.items()
        }
        checked |= {name: _whole(name, getattr(self, name)) for name in ("top_k", "top_logprobs")}
        if self.seed is not None:
            checked["seed"] = _whole("seed", self.seed, -(2**63))
        if self.logit_bias is not None:
            checked["logit_bias"] = _biases(self.logit_bias)
        if not isinstance(self.grammar, str | None):
            raise _wrong("grammar", self.grammar, "the text of a Lark grammar")
        for name, value in checked.items():
            object.__setattr__(self, name, value)


def _number(name: str, given: Any, low: float, high: float) -> float:
    is_number = isinstance(given, Real) and not isinstance(given, bool)
    if not (is_number and low <= given <= high):
        raise _wrong(name, given, f"a number from {low:g} to {high:g}")
    return float(given)


def _whole(name: str, given: Any, low: int = 0) -> int:
    if isinstance(given, bool) or not isinstance(given, Integral) or not low <= int(given) < 2**64:
        raise _wrong(name, given, f"a whole number of 64 bits{'' if low else ', 0 or more'}")
    return int(given)


def _biases(given: object) -> dict[int, float]:
    if not isinstance(given, Mapping):
        raise _wrong("logit_bias", given, "a dict from token ids to numbers")
    biases = {}
    for key, bias in given.items():
        spelled = isinstance(key, str) and key.isdecimal() and len(key) < 20  # as JSON has keys
        token = _whole("a token of logit_bias", int(key) if spelled else key)
        forbids = isinstance(bias, Real) and bias == -math.inf
        biases[token] = -math.inf if forbids else _number("a logit_bias", bias, -_HUGE, _HUGE)
    return biases


def _wrong(name: str, given: object, wanted: str) -> InputError:
    return InputError(f"{name} is {given!r:.80}.\nFix: pass {wanted}.")
