"""Reads the arguments of `generate` and `chat`."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, TypedDict

from trivet.errors import InputError
from trivet.llm.sampling import Sampling

_OWN = "self", "messages", "tools", "tool_choice", "response_format", "parallel_tool_calls"


class Options(TypedDict, total=False):
    """Those of `Sampling` that are not arguments of their own."""

    top_k: int
    top_p: float
    min_p: float
    presence_penalty: float
    frequency_penalty: float
    repetition_penalty: float
    logit_bias: Mapping[int, float] | None
    top_logprobs: int
    grammar: str | None


def sampling(temperature: float, options: Mapping[str, Any], grammar: str | None) -> Sampling:
    """`grammar` is the one that a response format or a choice of tools asks for."""
    if unknown := [name for name in options if name not in Options.__annotations__]:
        raise InputError(
            f"there is no option {unknown[0]!r}.\nFix: use one of "
            f"{', '.join(Options.__annotations__)}. A template's own go in template_options."
        )
    given = {name: value for name, value in options.items() if value is not None}
    if grammar is not None and given.setdefault("grammar", grammar) is not grammar:
        raise InputError(
            "grammar is given, and response_format or tool_choice asks for another.\n"
            "Fix: leave one of them out."
        )
    return Sampling(temperature=temperature, **given)


def variables(template_options: Any) -> Mapping[str, Any]:
    given = {} if template_options is None else template_options
    if not isinstance(given, Mapping) or any(type(x) is not str or x in _OWN for x in given):
        raise InputError(
            f"template_options is {reprlib.repr(given)}.\n"
            f"Fix: pass a dict of the template's variables, with none of chat's own arguments."
        )
    return given


def listed(prompts: Any) -> list[Any]:
    """A string is one prompt, and so is a flat list of tokens."""
    if isinstance(prompts, str):
        return [prompts]
    found = None if isinstance(prompts, bytes | Mapping) else _items(prompts)
    if found is None:
        raise InputError(
            f"prompts is {reprlib.repr(prompts)}.\n"
            f"Fix: pass a list in which each prompt is a string or a list of token ids."
        )
    return [found] if found and all(isinstance(x, Integral) for x in found) else found


def seeds(seed: Any, count: int) -> list[Any]:
    """One seed is every prompt's, so that a prompt's place among the others does not matter."""
    found = None if isinstance(seed, str | bytes) else _items(seed)
    if found is not None and len(found) != count:
        raise InputError(
            f"there are {len(found)} seeds for {count} prompts.\n"
            f"Fix: pass one seed for all, or a list with one for each."
        )
    return [seed] * count if found is None else found


def _items(given: Any) -> list[Any] | None:
    is_scalar = not isinstance(given, Iterable) or getattr(given, "ndim", None) == 0
    return None if is_scalar else list(given)
