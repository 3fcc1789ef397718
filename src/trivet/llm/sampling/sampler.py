"""Chooses one request's tokens."""

from __future__ import annotations

import hashlib
import math
import secrets
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from trivet.errors import InputError, ModelError
from trivet.llm.sampling.exponentials import WHOLE, log_total, weights

if TYPE_CHECKING:
    from trivet.ir.dtypes import Array
    from trivet.llm.sampling.options import Sampling
    from trivet.llm.text import Tokenizer

_BLOCK = 256


class Choice(NamedTuple):
    token: int
    logprob: float
    """In the model's own distribution, before any bias, penalty, grammar or temperature."""
    top: tuple[tuple[int, float], ...] = ()
    """Its likeliest tokens and their log-probabilities, best first."""


class Sampler:
    """A choice depends only on the logits, the seed and the tokens accepted before it."""

    def __init__(
        self,
        sampling: Sampling,
        tokenizer: Tokenizer,
        vocabulary: int,
        prompt_ids: Sequence[int] = (),
    ) -> None:
        self.seed = secrets.randbits(63) if sampling.seed is None else sampling.seed
        self._options, self._accepted, self._counts = sampling, 0, Counter[int]()
        self._seen = set(prompt_ids) if sampling.repetition_penalty != 1 else None
        biases = sampling.logit_bias or {}
        if biases and max(biases) >= vocabulary:
            raise InputError(
                f"logit_bias names the token {max(biases)}, and the model has {vocabulary}.\n"
                f"Fix: use ids from 0 to {vocabulary - 1}."
            )
        self._biased = np.array([*biases], np.intp)
        self._biases = np.array([*biases.values()], np.float32)
        self._constraint = None
        if sampling.grammar is not None:
            from trivet.llm.sampling.constraint import Constraint

            self._constraint = Constraint(sampling.grammar, tokenizer, vocabulary)

    @property
    def done(self) -> bool:
        """Whether the grammar is complete, and allows nothing more."""
        return self._constraint is not None and self._constraint.done

    def choose(self, logits: Array) -> Choice:
        """Changes nothing, `logits` included."""
        token = int(logits.argmax())
        if not math.isfinite(most := float(logits[token])):
            raise ModelError(
                f"the model gave a logit of {most}.\n"
                f"Fix: check that its weights are finite, and its cache's dtype wide enough."
            )
        total = log_total(logits, most)
        if (scores := self._scores(logits)) is not logits:
            token = int(scores.argmax())
            if not math.isfinite(scores[token]):
                raise InputError(
                    "logit_bias and the grammar leave no token to choose.\nFix: forbid fewer."
                )
        if self._options.temperature:
            token = self._drawn(scores, float(scores[token]))

        def logprob(token: int) -> float:
            return float(np.float32(float(logits[token]) - most - total))

        top = _best(logits, count).tolist() if (count := self._options.top_logprobs) else []
        top.sort(key=lambda token: -logits[token])
        return Choice(token, logprob(token), tuple((n, logprob(n)) for n in top))

    def accept(self, token: int) -> None:
        if self._constraint is not None:
            self._constraint.accept(token)
        self._accepted += 1
        if self._options.presence_penalty or self._options.frequency_penalty:
            self._counts[token] += 1
        if self._seen is not None:
            self._seen.add(token)

    def _scores(self, logits: Array) -> Array:
        """The logits after bias, penalties and grammar. Each step is one exactly rounded op."""
        if not (len(self._biased) or self._seen or self._counts or self._constraint):
            return logits
        options, scores = self._options, logits.copy()
        scores[self._biased] += self._biases
        if self._seen:
            seen, factor = np.fromiter(self._seen, np.intp), np.float32(options.repetition_penalty)
            before = scores[seen]
            scores[seen] = np.where(before > 0, before / factor, before * factor)
        if self._counts:
            counts = np.fromiter(self._counts.values(), np.float32)
            penalties = counts * options.frequency_penalty + options.presence_penalty
            scores[np.fromiter(self._counts, np.intp)] -= penalties
        if self._constraint is not None:
            self._constraint.restrict(scores)
        return scores

    def _drawn(self, scores: Array, most: float) -> int:
        options = self._options
        tokens = _best(scores, options.top_k) if options.top_k else None
        shares = weights(scores if tokens is None else scores[tokens], most, options.temperature)
        kept = _kept(shares, options.top_p, options.min_p)
        key = f"{self.seed} {self._accepted}".encode()
        draw = int.from_bytes(hashlib.blake2b(key, digest_size=8).digest(), "little")
        at = _landing(shares, draw) if kept is None else int(kept[_landing(shares[kept], draw)])
        return at if tokens is None else int(tokens[at])


def _best(values: Array, count: int) -> Array:
    """The places of the largest values, in rising order. A tie goes to the earlier place."""
    if count >= len(values):
        return np.arange(len(values))
    return _down_to(values, np.partition(values, -count)[-count], count)


def _down_to(values: Array, least: float, count: int) -> Array:
    places = np.flatnonzero(values >= least)
    if surplus := len(places) - count:
        return np.delete(places, np.flatnonzero(values[places] == least)[-surplus:])
    return places


def _kept(shares: Array, top_p: float, min_p: float) -> Array | None:
    """The places that both filters keep, or None for all."""
    least = math.ceil(min_p * WHOLE)
    if top_p == 1:
        return np.flatnonzero(shares >= least) if least else None
    total = int(shares.sum())
    needed = max(math.ceil(top_p * total), 1)
    # All that are smaller than this cannot add up to what is left out, so they need no sorting.
    places = np.flatnonzero(shares >= min(max(least, (total - needed) // len(shares), 1), WHOLE))
    candidates = shares[places].astype(np.int32)
    falling = np.sort(candidates)[::-1]
    count = min(_reaching(falling, needed) + 1, len(falling))
    return places[_down_to(candidates, falling[count - 1], count)]


def _landing(shares: Array, draw: int) -> int:
    """Where a draw of 64 bits lands, when the shares are laid end to end."""
    return _reaching(shares, (draw * int(shares.sum()) >> 64) + 1)


def _reaching(shares: Array, amount: int) -> int:
    """The first place where their running sum reaches an amount. Summing blocks first is faster."""
    ends = np.add.reduceat(shares, np.arange(0, len(shares), _BLOCK), dtype=np.int64).cumsum()
    block = int(ends.searchsorted(amount))
    start, before = block * _BLOCK, int(ends[block - 1]) if block else 0
    return start + int(shares[start : start + _BLOCK].cumsum().searchsorted(amount - before))
