"""Matches and cuts strings by regular expressions. RE2 never backtracks, so none can hang it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from trivet.runtime.host import extras
from trivet.runtime.host.steps import Arrays
from trivet.runtime.host.text import Array, listed, padded
from trivet.runtime.objects import Objects

_START, _END = "\x02", "\x03"


@lru_cache(64)
def compiled(pattern: str) -> Any:
    """Raises ValueError for a pattern that RE2 refuses."""
    re2 = extras.load("re2")
    options = re2.Options()
    options.log_errors, options.longest_match, options.never_capture = False, True, True
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        (reason,) = error.args
        raise ValueError(_text(reason) if isinstance(reason, bytes) else reason) from None


def full_match(objects: Objects, x: Array, *, pattern: str) -> Arrays:
    match = compiled(pattern).fullmatch
    found = [match(_bytes(text)) is not None for text in listed(objects, x)]
    return [np.array(found, bool).reshape(x.shape)]


def tokenize(
    objects: Objects,
    x: Array,
    *,
    token: str,
    separators: Sequence[str],
    shortest: int,
    mark: bool,
    filler: str,
) -> Arrays:
    """Tokens match `token`, or lie between `separators`. With neither, each is one character."""
    rows = []
    for text in listed(objects, x):
        row = [*_matches(token, text, shortest)] if token else [text] if separators else [*text]
        for separator in separators:
            row = [
                part for old in row for part in _between(separator, old) if len(part) >= shortest
            ]
        rows.append([_START, *row, _END] if mark else row)
    return [padded(objects, rows, filler)]


def _matches(pattern: str, text: str, shortest: int) -> Iterator[str]:
    found = (_text(match.group()) for match in compiled(pattern).finditer(_bytes(text)))
    return (token for token in found if len(token) >= shortest)


def _between(pattern: str, text: str) -> Iterator[str]:
    data, start = _bytes(text), 0
    for match in compiled(pattern).finditer(data):
        if match.end() > match.start():
            yield _text(data[start : match.start()])
            start = match.end()
    yield _text(data[start:])


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
