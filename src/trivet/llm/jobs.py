"""A request while the engine has it, and what becomes of the logits that are computed for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from trivet.llm.requests import Completion, Event, FinishReason, Request, Token
from trivet.llm.sampling import Sampler
from trivet.llm.text import Streamer

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from trivet.llm.text import Tokenizer

Listener = Callable[[Event], object]


class Job:
    """Any thread may read `made` and `completion`. All else is for the one that takes a step."""

    def __init__(self, tokens: Sequence[int], limit: int) -> None:
        self.tokens = list(tokens)
        self.limit = limit
        """The most tokens that it may come to have."""
        self.first_wanted = 0
        """The first position whose logits it lacks."""
        self.pages: list[int] = []
        self.computed = self.drafted = 0
        """How many of its tokens the pages hold, for the model and for a draft model."""
        self.published = 0
        """How many of its pages the prefix cache knows."""
        self.cached: int | None = None
        """How many tokens the prefix cache had for it at first. None until it is admitted."""
        self.spelled = ""
        """Its tokens as prompt lookup searches them."""
        self.made: list[Token] = []
        self.reason: FinishReason | None = None
        self.error: Exception | None = None
        self.completion: Completion | None = None

    def take(self, logits: NDArray[np.float32], guesses: Sequence[int]) -> None:
        """Uses the rows from `first_wanted` on. The last are those that follow each guess."""
        raise NotImplementedError

    def replay(self) -> None:
        """Works out its state afresh from what it has produced."""

    def fail(self, error: Exception) -> None:
        self.error, self.reason = self.error or error, "error"

    def complete(self) -> None:
        self.completion = Completion("", [], [], self.reason or "cancelled", error=self.error)


class Scoring(Job):
    """Keeps the logits of every position, and generates nothing."""

    def __init__(self, tokens: Sequence[int], logits: NDArray[np.float32]) -> None:
        super().__init__(tokens, len(tokens))
        self.logits = logits

    def take(self, logits: NDArray[np.float32], guesses: Sequence[int]) -> None:
        self.logits[self.first_wanted : self.first_wanted + len(logits)] = logits
        self.first_wanted += len(logits)
        self.replay()

    def replay(self) -> None:
        if self.first_wanted == self.limit:
            self.reason = "length"


class Generation(Job):
    """Chooses one token after another."""

    def __init__(
        self,
        request: Request,
        limit: int,
        tokenizer: Tokenizer,
        vocabulary: int,
        on_event: Listener | None,
    ) -> None:
        super().__init__(request.prompt, limit)
        self.request, self.made = request, list(request.generated)
        self.first_wanted = len(self.tokens) - 1
        self._tokenizer, self._vocabulary, self._on_event = tokenizer, vocabulary, on_event
        self._ends = () if request.ignore_eos else tokenizer.ends
        self._begun = False

    def take(self, logits: NDArray[np.float32], guesses: Sequence[int]) -> None:
        if not self._begun:
            self.replay()
        for row in range(len(logits)):
            if self.reason or (row and self.tokens[-1] != guesses[row - 1]):
                break
            chosen, logprob, top = self._sampler.choose(logits[row])
            text, reason = self._advance(chosen)
            self.made.append(token := Token(chosen, logprob, top, text))
            self.reason = reason
            if self._on_event is not None:
                self._on_event(token)

    def replay(self) -> None:
        request, prompt = self.request, self.request.prompt
        self._sampler = Sampler(request.sampling, self._tokenizer, self._vocabulary, prompt)
        self._streamer = Streamer(self._tokenizer, request.stop, prompt)
        self.tokens, self.first_wanted, self._begun = list(prompt), len(prompt) - 1, True
        for token in self.made:
            _, reason = self._advance(token.id)
            self.reason = self.reason or reason

    def complete(self) -> None:
        made = self.made
        self.completion = Completion(
            "".join([token.text for token in made]),
            [token.id for token in made],
            [token.logprob for token in made],
            self.reason or "cancelled",
            [dict(token.top) for token in made] if self.request.sampling.top_logprobs else [],
            prompt_tokens=len(self.request.prompt),
            cached_tokens=self.cached or 0,
            error=self.error,
        )
        vars(self).pop("_sampler", None)  # which may be large, and handles are kept
        if self._on_event is not None:
            with suppress(Exception):  # the request is over, so there is nothing left to fail
                self._on_event(self.completion)

    def _advance(self, token: int) -> tuple[str, FinishReason | None]:
        """The text that a further token lets out, and why it is the last, if it is."""
        self._sampler.accept(token)
        self.tokens.append(token)
        self.first_wanted += 1
        ends = token in self._ends
        text = "" if ends else self._streamer.push(token)
        ends = ends or self._streamer.stopped or self._sampler.done
        if not ends and len(self.tokens) < self.limit:
            return text, None
        text += self._streamer.flush()
        return text, "stop" if ends or self._streamer.stopped else "length"
