"""Turns tokens into text as they come."""

from __future__ import annotations

import codecs
from collections.abc import Sequence
from typing import TYPE_CHECKING

from trivet.errors import InputError

if TYPE_CHECKING:
    from trivet.llm.text.tokenizer import Tokenizer


class Streamer:
    """Holds back half a character, and whatever may yet become a stop string."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        stops: str | Sequence[str] | None = (),
        prompt_ids: Sequence[int] = (),
    ) -> None:
        self.stopped = False
        self._tokenizer, self._stops, self._held = tokenizer, checked_stops(stops), ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._opening = not len(prompt_ids) or prompt_ids[-1] in tokenizer.controls
        if self._stops and not tokenizer.size:
            raise tokenizer.lack()

    def push(self, token: int) -> str:
        """The text that is now safe to show."""
        if (added := self._tokenizer.token_bytes(token)) and self._opening:
            added, self._opening = self._tokenizer.opening_bytes(token), False
        return self._released(self._decoder.decode(added), last=False)

    def flush(self) -> str:
        """What was held back, once no more tokens will come."""
        return self._released(self._decoder.decode(b"", final=True), last=True)

    def _released(self, new: str, last: bool) -> str:
        if self.stopped:
            return ""
        text, self._held = self._held + new, ""
        if starts := [at for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.stopped = True
            return text[: min(starts)]
        end = len(text) if last else safe_length(text, self._stops)
        self._held = text[end:]
        return text[:end]


def safe_length(text: str, marks: Sequence[str]) -> int:
    """How much of a text lies before any ending of it that is the start of a mark."""
    end = len(text)
    for mark in marks:
        at = text.find(mark[0], max(len(text) - len(mark) + 1, 0), end)
        while at >= 0 and not mark.startswith(text[at:]):
            at = text.find(mark[0], at + 1, end)
        end = end if at < 0 else at
    return end


def checked_stops(stops: object) -> tuple[str, ...]:
    listed = () if stops is None else (stops,) if isinstance(stops, str) else stops
    if not isinstance(listed, list | tuple) or not all(isinstance(x, str) and x for x in listed):
        raise InputError(
            f"stop is {stops!r:.80}.\nFix: pass a string or a list of strings, none of them empty."
        )
    return tuple(listed)
