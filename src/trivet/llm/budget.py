"""Divides memory among the weights, the largest step and the KV cache, by the models' formulas."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from trivet.errors import ResourceError
from trivet.llm.network import Load, Network
from trivet.llm.pages import pages_for
from trivet.ops.paged import PAGE
from trivet.runtime.machine import machine_memory
from trivet.runtime.memory import Memory

_CHUNK, _REQUESTS, _SCORED = 512, 64, 128
_USUAL_CACHE = 2 << 30
"""Bytes, with no `memory_limit`, unless one context needs more. Old prefixes will fill it."""


@dataclass(frozen=True)
class Footprint(Memory):
    """The most bytes that a language model needs. `scratch` and `outputs` are for one step."""

    cache: int = 0
    """Of the KV cache, when every page has been written."""

    @property
    def shares(self) -> dict[str, int]:
        return super().shares | {"KV cache": self.cache}

    @property
    def total(self) -> int:
        return super().total + self.cache


@dataclass(frozen=True)
class Budget:
    context: int
    chunk: int
    """The most tokens of prompts in a step. Those that decode come on top."""
    requests: int
    guesses: int
    """The most for a request in a step."""
    pages: int = 1

    @property
    def scored(self) -> int:
        """The most rows of logits in a step for `LLM.logits`."""
        return min(self.chunk, _SCORED)

    @property
    def capacity(self) -> int:
        """The most tokens that one request can have."""
        return min(self.context, self.pages * PAGE)

    @property
    def largest(self) -> Load:
        decoded = self.requests * (1 + self.guesses)
        tokens = self.chunk + decoded
        return Load(tokens, self.requests, self.capacity, self.scored + decoded)

    def footprint(self, networks: Sequence[Network]) -> Footprint:
        each = [x.model.memory(x.shapes(self.largest, self.pages)) for x in networks]
        return Footprint(
            sum(memory.weights for memory in each),
            sum(memory.scratch for memory in each),
            sum(memory.outputs for memory in each),
            exact=False,
            at_most=all(memory.exact or memory.at_most for memory in each),
            cache=self.pages * sum(x.page_bytes for x in networks),
        )


def divide(
    networks: Sequence[Network],
    *,
    limit: int | None,
    context: int,
    guesses: int,
    chunk: int | None,
    requests: int | None,
    cache_tokens: int | None,
) -> Budget:
    """Sizes that are None shrink until a step takes at most a quarter of what the weights leave."""
    most = min(limit or machine_memory(), machine_memory())
    budget = Budget(context, chunk or _CHUNK, requests or _REQUESTS, guesses)
    page, one = sum(x.page_bytes for x in networks), pages_for(context)
    while True:
        pages = pages_for(cache_tokens) if cache_tokens else budget.requests * one
        if not cache_tokens and limit is None:
            pages = min(pages, max(_USUAL_CACHE // page, one), max(most // 2 // page, 1))
        budget = replace(budget, pages=min(pages, most // page + 1))
        needs = budget.footprint(networks)
        step = needs.scratch + needs.outputs
        if needs.total <= most or (not cache_tokens and 4 * step <= most - needs.weights):
            break
        halves = chunk or max(budget.chunk // 2, 1), requests or max(budget.requests // 2, 1)
        if halves == (budget.chunk, budget.requests):
            break
        budget = replace(budget, chunk=halves[0], requests=halves[1])
    room, least = (most - needs.weights - step) // page, pages if cache_tokens else 1
    if room < least:
        bound = f"memory_limit is {limit:,}" if most == limit else f"this machine has {most:,}"
        raise ResourceError(
            f"this model needs {needs.weights + step + least * page:,} bytes or more "
            f"({needs.weights:,} of weights, {step:,} for a step and {least * page:,} for a cache "
            f"of {least * PAGE:,} tokens), but {bound}.\nFix: allow more memory, quantize the "
            f"weights, or lower context, chunk_size, max_requests or cache_tokens."
        )
    return replace(budget, pages=min(pages, room))
