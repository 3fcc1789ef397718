"""All that commands print. Names come from the model, so control characters are escaped here."""

from __future__ import annotations

import json
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

import trivet

_UNUSUAL = re.compile(r"[^ -~\n\t]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_WIPE = "\r\x1b[K"


def show(text: str) -> None:
    with _delivering():
        _write(sys.stdout, text)


@contextmanager
def flowing() -> Iterator[Callable[[str, TextIO], None]]:
    """Shows a model's prose as it comes, and ends each stream's line. A pipe gets it unchanged."""
    current: TextIO | None = None

    def flow(text: str, stream: TextIO) -> None:
        nonlocal current
        if not text:
            return
        if stream.isatty():
            text = _CONTROL.sub(lambda found: _visible(found[0]), text)
        with _delivering():
            if current is not None and current is not stream:
                _put(current, "\n")
            _put(current := stream, text)

    try:
        yield flow
    finally:
        with _delivering():
            _put(current or sys.stdout, "\n")


@contextmanager
def _delivering() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise trivet.ResourceError(
            f"the report cannot be written: {error.strerror}.\nFix: send it somewhere else."
        ) from None


def show_json(report: Mapping[str, Any]) -> None:
    show(json.dumps(report, indent=2, allow_nan=False))


def note(text: str) -> None:
    _write(sys.stderr, text)


@contextmanager
def progress(doing: str) -> Iterator[None]:
    """Keeps a line on stderr for as long as the block lasts, if that is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    _write(sys.stderr, f"{doing}...", end="")
    try:
        yield
    finally:
        print(_WIPE, end="", file=sys.stderr, flush=True)


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Shows each warning once, as one line with no place in our source."""
    shown: set[str] = set()

    def show_once(message: Warning | str, *_: Any, **__: Any) -> None:
        if (text := str(message)) not in shown:
            shown.add(text)
            if sys.stderr.isatty():
                sys.stderr.write(_WIPE)
            note(f"Warning: {text}")

    with warnings.catch_warnings(action="always", category=trivet.UnpredictableWarning):
        warnings.showwarning = show_once
        yield


def table(rows: Sequence[Sequence[str]], numbers: int = 0) -> str:
    """The first `numbers` columns are aligned on the right."""
    cells = [["".join(map(_visible, cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    forms = [f"{'>' if i < numbers else '<'}{width}" for i, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, row, forms)).rstrip() for row in cells)


def shape(sizes: Sequence[object]) -> str:
    return f"[{', '.join(map(str, sizes))}]"


def error_kind(error: trivet.Error) -> str:
    """The name of its nearest public class."""
    return next(kind.__name__ for kind in type(error).__mro__ if kind.__name__ in trivet.__all__)


def _write(stream: TextIO, text: str, end: str = "\n") -> None:
    _put(stream, _UNUSUAL.sub(lambda found: _visible(found[0]), text) + end)


def _put(stream: TextIO, text: str) -> None:
    encoding = stream.encoding or "utf-8"
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()


def _visible(character: str) -> str:
    return character if character.isprintable() else ascii(character)[1:-1]
