"""Turns requests into jobs, and rejects those that could never be served, with the reason."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from trivet.errors import Error, InputError, ResourceError
from trivet.llm.jobs import Generation, Listener, Scoring
from trivet.llm.requests import ContextError, Request
from trivet.runtime.machine import machine_memory

if TYPE_CHECKING:
    from trivet.llm.budget import Budget
    from trivet.llm.text import Tokenizer


class Admission:
    def __init__(self, budget: Budget, tokenizer: Tokenizer, vocabulary: int) -> None:
        self._budget, self._tokenizer, self._vocabulary = budget, tokenizer, vocabulary
        self.rejected = 0

    @property
    def terms(self) -> tuple[Budget, int]:
        """The budget and the vocabulary, by which another process can admit just the same."""
        return self._budget, self._vocabulary

    def generation(
        self, request: Request, on_event: Listener | None = None, *, lazy: bool = False
    ) -> Generation:
        """A `lazy` job makes its sampler only when it runs, so a bad grammar fails it then."""
        budget, prompt = self._budget, len(request.prompt)
        wanted = request.max_tokens or max(budget.capacity - prompt, 1)
        limit = min(prompt + wanted, budget.context)
        try:
            self._check(request.prompt, prompt + 1, limit)
            self._check_ids([token.id for token in request.generated], "the answer so far")
            job = Generation(request, limit, self._tokenizer, self._vocabulary, on_event)
            if request.generated or not lazy:
                job.replay()
        except Error:
            self.rejected += 1
            raise
        return job

    def scoring(self, tokens: Sequence[int]) -> Scoring:
        self._check(tokens, len(tokens), len(tokens))
        if (size := 4 * len(tokens) * self._vocabulary) > machine_memory():
            raise ResourceError(
                f"the logits of {len(tokens):,} tokens take {size:,} bytes, which this machine "
                f"cannot give.\nFix: pass fewer tokens."
            )
        return Scoring(tokens, np.empty((len(tokens), self._vocabulary), np.float32))

    def _check(self, prompt: Sequence[int], least: int, most: int) -> None:
        """For a request that comes to have from `least` to `most` tokens."""
        context, capacity = self._budget.context, self._budget.capacity
        if not prompt:
            raise InputError("the prompt has no tokens.\nFix: give it at least one.")
        if least > context:
            answer = ", the answer's included" * (least > len(prompt))
            raise ContextError(
                f"the prompt has {len(prompt):,} tokens, but the context is {context:,} tokens"
                f"{answer}.\nFix: shorten the prompt."
            )
        if most > capacity:
            raise ResourceError(
                f"this request may come to {most:,} tokens ({len(prompt):,} of them its prompt), "
                f"but the whole KV cache holds {capacity:,}.\nFix: shorten the prompt, lower "
                f"max_tokens, or raise memory_limit or cache_tokens."
            )
        self._check_ids(prompt, "the prompt")

    def _check_ids(self, tokens: Sequence[int], where: str) -> None:
        if tokens and (min(tokens) < 0 or max(tokens) >= self._vocabulary):
            at = next(i for i, token in enumerate(tokens) if not 0 <= token < self._vocabulary)
            raise InputError(
                f"token {at} of {where} is {tokens[at]}, but the vocabulary has the ids from 0 to "
                f"{self._vocabulary - 1}.\nFix: use this model's own tokenizer."
            )
