"""Keeps a request's tokens within its grammar."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, proxy

import numpy as np

from trivet.errors import InputError
from trivet.llm.extras import from_the_extra
from trivet.llm.text.grammars import refusal

with from_the_extra("a grammar"):
    from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

if TYPE_CHECKING:
    from trivet.ir.dtypes import Array
    from trivet.llm.text import Tokenizer

_COMPILERS = WeakKeyDictionary["Tokenizer", dict[int, Callable[[str], LLMatcher]]]()
_KEPT = 4
"""Compiled grammars. One can take seconds, and the choices of a request all have the same."""
_TERSE = LLParserLimits(verbose_errors=False)
_building = threading.Lock()
_PENALTIES = np.where(np.arange(256)[:, None] >> np.arange(8) & 1, 0, -np.inf).astype(np.float32)
"""For each byte of a mask, what to add to the scores of its eight tokens."""


def _unlock() -> None:
    """A forked child lacks the thread that may have been building."""
    global _building
    _building = threading.Lock()


os.register_at_fork(after_in_child=_unlock)


class Constraint:
    def __init__(self, grammar: str, tokenizer: Tokenizer, vocabulary: int) -> None:
        if not tokenizer.size:
            raise tokenizer.lack()
        with _building:
            compilers = _COMPILERS.setdefault(tokenizer, {})
            if vocabulary not in compilers:
                trie = _Vocabulary(tokenizer, vocabulary).trie()
                compiled = partial(LLMatcher, trie, log_level=0, limits=_TERSE)
                compilers[vocabulary] = lru_cache(_KEPT)(compiled)
        self._matcher = compilers[vocabulary](grammar).deep_copy()
        if self._matcher.is_error():
            raise refusal("the grammar", self._matcher.get_error())

    @property
    def done(self) -> bool:
        return self._matcher.is_stopped()

    def restrict(self, scores: Array) -> None:
        mask = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check()
        scores += _PENALTIES.take(mask, axis=0).reshape(-1)[: len(scores)]

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()

    def _check(self) -> None:
        if self._matcher.is_error():
            reason = self._matcher.get_error().partition("\n")[0]
            raise InputError(f"the grammar cannot go on: {reason:.300}.\nFix: simplify it.")


class _Vocabulary:
    """A tokenizer as llguidance reads it."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer, vocabulary: int) -> None:
        self._tokenizer = proxy(tokenizer)
        # A model with no end token gets one past its vocabulary, which it cannot choose.
        self._ends = sorted(n for n in tokenizer.ends if 0 <= n < vocabulary) or [vocabulary]
        self.eos_token_id = self._ends[0]
        spelled = map(tokenizer.token_bytes, range(max(vocabulary, self.eos_token_id + 1)))
        texts = [b"" if n in self._ends else text for n, text in enumerate(spelled)]
        self.special_token_ids = [n for n, text in enumerate(texts) if not text]
        self._ids = {text: n for n, text in enumerate(texts) if text}
        self._longest = max(map(len, texts))
        self.tokens = [
            text or tokenizer.controls.get(n, f"<[{n}]>").encode() for n, text in enumerate(texts)
        ]

    def trie(self) -> LLTokenizer:
        return LLTokenizer(TokenizerWrapper(self), eos_token=self._ends)

    def __call__(self, text: bytes) -> list[int]:
        """Tokens that spell exactly this, which a normalizer or a first space may keep us from."""
        ids: list[int] = self._tokenizer.encode(text.decode(errors="replace"), special=False)
        known = all(n < len(self.tokens) and self.tokens[n] in self._ids for n in ids)
        if known and b"".join(self.tokens[n] for n in ids) == text:
            return ids
        ids, at = [], 0
        while at < len(text):
            ends = range(min(at + self._longest, len(text)), at, -1)
            if (end := next((n for n in ends if text[at:n] in self._ids), None)) is None:
                break
            ids.append(self._ids[text[at:end]])
            at = end
        return ids
