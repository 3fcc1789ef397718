"""Whisper's protocol of tokens: what begins a window, what may come next, and what times mean."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trivet.errors import InputError
from trivet.frontends.families.config import Config
from trivet.frontends.families.whisper import STRIDE, Whisper
from trivet.llm.speech.languages import CODES, code_of

if TYPE_CHECKING:
    from trivet.frontends.checkpoints import Checkpoint
    from trivet.llm.text import Tokenizer

_TASKS = "transcribe", "translate"
_ENGLISH_VOCABULARY = 51864
"""A model that does not say whether it is multilingual is, if it has more tokens."""


class Span(NamedTuple):
    start: int
    """In frames from the start of the window, as is `end`."""
    end: int
    tokens: list[int]


class Protocol:
    """As generation_config.json has it, or else as the config and the tokenizer's names imply."""

    def __init__(self, checkpoint: Checkpoint, whisper: Whisper, tokenizer: Tokenizer) -> None:
        self._name, self._whisper, self._tokenizer = checkpoint.name, whisper, tokenizer
        named = {text: n for n, text in tokenizer.controls.items()}
        implied = {
            "prev_sot_token_id": named.get("<|startofprev|>"),
            "is_multilingual": whisper.vocabulary > _ENGLISH_VOCABULARY,
            "lang_to_id": {x: n for x, n in named.items() if x.strip("<|>") in CODES.values()},
            "task_to_id": {task: named.get(f"<|{task}|>") for task in _TASKS},
        }
        config = Config(checkpoint.name, checkpoint.generation).over(implied | checkpoint.config)

        def token(section: Config, key: str) -> int:
            return section.count(key, low=0, high=whisper.vocabulary - 1)

        def all_but(key: str) -> NDArray[np.bool_]:
            listed = config.items(key, lambda x: type(x) is int, "tokens")
            return ~np.isin(np.arange(whisper.vocabulary), listed)

        self.start, self._previous = (
            token(config, key) for key in ("decoder_start_token_id", "prev_sot_token_id")
        )
        self.end = token(config, "eos_token_id")
        self.no_speech = named.get("<|nospeech|>", named.get("<|nocaptions|>"))
        self._usable = all_but("suppress_tokens")
        self._usable_first = self._usable & all_but("begin_suppress_tokens")
        self._latest_start = config.count("max_initial_timestamp_index", whisper.vocabulary, low=0)
        self.languages: dict[str, int] = {}
        """The token of each. An English-only model has none."""
        self._tasks: dict[str, int] = {}
        if config.flag("is_multilingual"):
            languages, tasks = config.section("lang_to_id"), config.section("task_to_id")
            self.languages = {code_of(x): token(languages, x) for x in languages.values}
            self._tasks = {task: token(tasks, task) for task in _TASKS}
        self._usual_language = config.values.get("language") if self.languages else "en"

    def language(self, given: str | None) -> str | None:
        """Its code. None if it must be detected."""
        if (given := self._usual_language if given is None or given == "" else given) is None:
            return None
        known = self.languages or ["en"]
        if isinstance(given, str) and (code := code_of(given)) in known:
            return code
        raise InputError(
            f"{self._name} does not know the language {given!r:.80}.\n"
            f"Fix: leave it out, or use one of {' '.join(sorted(known))}."
        )

    def check_task(self, task: str) -> None:
        if task not in _TASKS:
            raise InputError(f"the task is {task!r:.80}.\nFix: use 'transcribe' or 'translate'.")
        if task == "translate" and not self.languages:
            raise InputError(
                f"{self._name} knows only English, so it cannot translate.\n"
                f"Fix: use a multilingual model."
            )

    def prompted(self, prompt: str | None) -> list[int]:
        """As much of its end as leaves half the context free."""
        if not isinstance(prompt, str | None):
            raise InputError(f"the prompt is a {type(prompt).__name__}.\nFix: pass a string.")
        if not (text := (prompt or "").strip()):
            return []
        tokens = self._tokenizer.encode_literal(" " + re.sub(r"<\|[^|]*\|>", "", text))
        return [self._previous, *tokens[1 - self._whisper.context // 2 :]]

    def opening(self, language: str, task: str, timed: bool) -> list[int]:
        choices = [self.languages[language], self._tasks[task]] if self.languages else []
        return [self.start, *choices, *([] if timed else [self._whisper.first_time - 1])]

    def allowed(self, said: Sequence[int], timed: bool) -> NDArray[np.bool_]:
        """After these tokens. A timestamp opens and closes each segment, and none goes back."""
        usable = self._usable if said else self._usable_first
        if not timed:
            return usable
        usable, zero = usable.copy(), self._whisper.first_time
        usable[zero - 1] = False
        if not said:
            usable[:zero] = usable[zero + self._latest_start + 1 :] = False
            return usable
        latest = max(said)
        if said[-1] < zero:
            usable[zero : latest + 1] = False
        elif len(said) == 1 or said[-2] >= zero:
            usable[zero:] = False
        else:
            usable[: self.end] = usable[zero:latest] = False
        return usable

    def spans(self, said: list[int], frames: int, timed: bool) -> tuple[list[Span], int]:
        """The segments of a window that has so many frames, and the frame at which to go on.

        A segment that the window cut off is left for the next.
        """
        zero = self._whisper.first_time

        def frame(token: int) -> int:
            return (token - zero) * STRIDE

        cuts = [n + 1 for n, pair in enumerate(pairwise(said)) if timed and min(pair) >= zero]
        if not cuts:
            last = max(said, default=0) if timed else 0
            return [Span(0, frame(last) if last > zero else frames, said)], frames
        is_whole = said[-2] < zero <= said[-1]
        parts = [said[start:end] for start, end in pairwise([0, *cuts, *[len(said)] * is_whole])]
        spans = [Span(frame(part[0]), frame(part[-1]), part) for part in parts]
        return spans, frames if is_whole else max(spans[-1].end, STRIDE)

    def text(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.decode([token for token in tokens if token < self.end])
