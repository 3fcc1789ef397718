"""Turns text into sentences of phonemes, written as Piper's voices were trained on them."""

from __future__ import annotations

import json
import re
import subprocess
import sys
import textwrap
import unicodedata
from collections.abc import Iterator

from trivet.errors import InputError, ResourceError
from trivet.llm.speech import espeak

LONGEST = 600
"""The most phonemes that are spoken in one breath, which bounds a call's memory."""

_MARK = re.compile(r"(?:\.\.\.|([?!])[?!]*|([.,:;\u2013\u2014]))$")
_DASHES = str.maketrans("\u2013\u2014", ";;")
_FULL_STOPS = tuple(".?!\u0589\u061f\u06d4\u0964\u0965\u1362\u3002\uff01\uff0e\uff1f")
_LANGUAGE_SWITCH = re.compile(r"\([^)]*\)")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")
"""Some of them end the text, or begin a command to espeak-ng."""


def spelled(text: str) -> list[str]:
    """For a voice whose symbols are the letters themselves."""
    return _breaths(re.split(r"(?<=[.?!])\s+", text.strip()))


def pronounced(text: str, voice: str) -> list[str]:
    """In IPA, with each clause's mark of punctuation."""
    return _breaths(list(_sentences(_clauses(_CONTROLS.sub(" ", text), voice))))


def _breaths(sentences: list[str]) -> list[str]:
    wholes = (unicodedata.normalize("NFD", sentence) for sentence in sentences)
    parts = (part for whole in wholes for part in textwrap.wrap(whole, LONGEST))
    return [f"{part} " if part[-1] in ",:;" else part for part in parts]


def _sentences(clauses: list[tuple[str, str]]) -> Iterator[str]:
    sentence = ""
    for clause, phonemes in clauses:
        words = clause.rstrip()
        found = _MARK.search(words)
        mark = (found[1] or found[2] or "" if found else "").translate(_DASHES)
        if phonemes := _LANGUAGE_SWITCH.sub("", phonemes).strip():
            if len(sentence) + len(phonemes) >= LONGEST:
                yield sentence
                sentence = ""
            sentence += f"{phonemes}{mark} "
        stops = words.endswith(_FULL_STOPS) and not words.endswith("...")
        if stops or clause.count("\n", len(words)) > 1:
            yield sentence
            sentence = ""
    yield sentence


def _clauses(text: str, voice: str) -> list[tuple[str, str]]:
    command = sys.executable, "-I", "-S", espeak.__file__
    request, seconds = json.dumps([voice, text]).encode(), 60 + len(text) / 1000
    try:
        done = subprocess.run(command, input=request, capture_output=True, timeout=seconds)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ResourceError(
            f"espeak-ng gave no phonemes: {error}\nFix: try again, or with a shorter text."
        ) from None
    if done.returncode == espeak.NO_LIBRARY:
        raise ResourceError(
            "this voice gets its phonemes from espeak-ng, which is not installed.\n"
            "Fix: install it, as with `apt-get install espeak-ng`."
        )
    if done.returncode == espeak.NO_VOICE:
        raise ResourceError(
            f"the espeak-ng that is installed lacks the language {voice!r}.\n"
            f"Fix: install a version that lists it in `espeak-ng --voices`."
        )
    if done.returncode:
        raise InputError(
            f"espeak-ng failed on this text, with status {done.returncode}.\n"
            f"Fix: take unusual symbols out of it."
        )
    return list(json.loads(done.stdout.splitlines()[-1]))
