"""Reads how the answers are to be generated, with OpenAI's defaults and ranges."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from trivet.llm.requests import ContextError, Request
from trivet.llm.sampling import Sampling
from trivet.llm.text.streamer import checked_stops
from trivet.serve.failures import Failure
from trivet.serve.openai.fields import TOO_LONG, Fields, blaming, check_size, wrong

if TYPE_CHECKING:
    from collections.abc import Sequence

    from trivet.serve.limits import Limits

MOST_ALTERNATIVES = 20
HARMLESS = (
    *("user", "metadata", "safety_identifier", "service_tier"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
)
_MOST_STOPS, _LONGEST_STOP = 16, 1000
"""The engine searches for each after every token."""
_MOST_BIASED, _MOST_BIAS = 1024, 100
_GOLDEN = 0x9E3779B97F4A7C15
"""From one choice's seed to the next, so that near seeds share no answer."""


@dataclass(frozen=True)
class Options:
    sampling: Sampling
    max_tokens: int | None
    stop: tuple[str, ...]
    ignore_eos: bool
    choices: int
    length_param: str | None
    """The field that set `max_tokens`, if the client did."""

    def requests(
        self, prompt: Sequence[int], context: int, grammar: str | None = None
    ) -> list[Request]:
        """The first is what `trivet.LLM` would make of the same seed."""
        first, most = self.sampling.seed, self.max_tokens or 0
        if len(prompt) >= context:  # before it is copied for every choice
            raise ContextError(
                f"the prompt has {len(prompt):,} tokens, but the context is {context:,} tokens, "
                f"the answer's included.\nFix: shorten the prompt."
            )
        if self.length_param and len(prompt) + most > context:
            raise Failure(
                400,
                f"the prompt has {len(prompt):,} tokens and {self.length_param} is {most:,}, but "
                f"the context is {context:,} tokens.\nFix: shorten the prompt, or pass "
                f"{self.length_param}={context - len(prompt)} or less.",
                self.length_param,
                TOO_LONG,
            )
        later = range(1, self.choices)
        seeds = [first, *(None if first is None else (first + n * _GOLDEN) % 2**64 for n in later)]
        samplings = (replace(self.sampling, seed=seed, grammar=grammar) for seed in seeds)
        rest = self.max_tokens, self.stop, self.ignore_eos
        return [Request(tuple(prompt), sampling, *rest) for sampling in samplings]


def read_options(
    fields: Fields,
    limits: Limits,
    length_param: str,
    *,
    alternatives: int,
    usual_length: int | None = None,
    several: bool = True,
) -> Options:
    biases = fields.optional("logit_bias", dict)
    check_size("logit_bias", len(biases or ()), _MOST_BIASED, "tokens")
    with blaming("logit_bias"):
        sampling = Sampling(
            temperature=fields.number("temperature", 1, 0, 2),
            top_k=max(fields.whole("top_k", -1, 2**31) or 0, 0),  # others write -1 for all
            top_p=fields.number("top_p", 1, 0, 1),
            min_p=fields.number("min_p", 0, 0, 1),
            presence_penalty=fields.number("presence_penalty", 0, -2, 2),
            frequency_penalty=fields.number("frequency_penalty", 0, -2, 2),
            repetition_penalty=fields.number("repetition_penalty", 1, 0.01, 100),
            logit_bias=biases,
            seed=fields.whole("seed", -(2**63), 2**64 - 1),
            top_logprobs=alternatives,
        )
    if any(abs(bias) > _MOST_BIAS for bias in (sampling.logit_bias or {}).values()):
        wanted = f"biases from -{_MOST_BIAS} to {_MOST_BIAS}"
        raise wrong("logit_bias", sampling.logit_bias, wanted)
    with blaming("stop"):
        stops = checked_stops(fields.take("stop"))
    check_size("stop", len(stops), _MOST_STOPS, "strings")
    check_size("stop", max(map(len, stops), default=0), _LONGEST_STOP, "characters")
    given = fields.whole(length_param, 1, limits.tokens or 2**63)
    length = given or min(filter(None, (usual_length, limits.tokens)), default=None)
    choices = fields.whole("n", 1, limits.choices if several else 1) or 1
    endless = fields.flag("ignore_eos")
    return Options(sampling, length, stops, endless, choices, length_param if given else None)


def wants_usage(fields: Fields) -> bool:
    section = fields.section("stream_options")
    wanted = section.flag("include_usage")
    section.finish(harmless=("include_obfuscation", "continuous_usage_stats"))
    return wanted
