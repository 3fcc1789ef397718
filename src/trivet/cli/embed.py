"""Embed texts: those that are given, or each line of a file or of standard input."""

from __future__ import annotations

import io
import json
import os
import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

import trivet
from trivet import InputError, ResourceError
from trivet.cli import options, terminal

if TYPE_CHECKING:
    from trivet.llm.embedding.models import Embeddings

_AT_ONCE = 2048
"""Texts between two reports of progress."""
_FORMATS = ".npy", ".json"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a hub name, a folder, or a model's file")
    texts = parser.add_argument("texts", nargs="+", metavar="TEXT", help="default: stdin's lines")
    texts.required = False  # with nargs="*", no option could stand between the model and them
    parser.add_argument("-i", "--input", metavar="FILE", help="a file with a text on each line")
    parser.add_argument("--encoding", default="utf-8-sig", help="of those lines (default: UTF-8)")
    parser.add_argument("-o", "--output", metavar="FILE", help="a .npy or .json file to write")
    prompt = parser.add_mutually_exclusive_group()
    prompt.add_argument("--prompt", metavar="TEXT", help="what goes before each text")
    prompt.add_argument("--prompt-name", metavar="NAME", help="one of the checkpoint's prompts")
    parser.add_argument("--dimensions", type=options.count, metavar="N", help="keep the first N")
    parser.add_argument("--max-tokens", type=options.count, metavar="N", help="cut texts to N")
    parser.add_argument("--pooling", help="such as mean or cls (default: the checkpoint's)")
    parser.add_argument(
        "--normalize", action=BooleanOptionalAction, help="default: as the checkpoint says"
    )
    options.add_quantize(parser)
    options.add_settings(parser)


def execute(args: Namespace) -> int:
    _check_output(args.output)
    texts = _texts(args)
    chosen = {x: getattr(args, x) for x in ("quantize", "max_tokens", "pooling", "normalize")}
    with terminal.progress("loading"):
        embedder = trivet.Embedder(args.model, **chosen, **options.keywords(args))
    found = _embedded(embedder, texts, args)
    count, width = found.vectors.shape
    if args.output is not None:
        _write(args.output, found)
        if args.json:
            terminal.show_json({"output": args.output, "width": width, "tokens": found.tokens})
        else:
            terminal.show(f"{args.output!r} has {count:,} embeddings of {width} dimensions.")
    else:
        for line in _as_json(found) if args.json else map(_numbers, found.vectors):
            terminal.show(line)
    return 0


def _texts(args: Namespace) -> list[str]:
    if args.texts and args.input is not None:
        raise InputError("texts are given both as arguments and with -i.\nFix: give one of them.")
    if args.texts:
        return list(args.texts)
    piped = args.input in (None, "-")
    name = "stdin" if piped else repr(args.input)
    if args.input is None and (sys.stdin is None or sys.stdin.isatty()):
        raise InputError("there is nothing to embed.\nFix: give texts, -i FILE, or pipe lines in.")
    fix = "Fix: save it as UTF-8 text, or name its encoding, as in --encoding utf-16."
    try:
        data = sys.stdin.buffer.read() if piped else Path(args.input).read_bytes()
        lines = [line.removesuffix("\n") for line in io.StringIO(data.decode(args.encoding), None)]
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}.\nFix: check it.") from None
    except (UnicodeError, LookupError) as error:
        raise InputError(f"{name} cannot be decoded: {error}.\n{fix}") from None
    for number, line in enumerate(lines, 1):
        if "\0" in line:
            raise InputError(f"line {number} of {name} holds a NUL, which no text does.\n{fix}")
    if blank := [number for number, line in enumerate(lines, 1) if not line.strip()]:
        terminal.note(f"Blank lines get rows too. {name} has {len(blank):,}, from line {blank[0]}.")
    return lines


def _embedded(embedder: trivet.Embedder, texts: list[str], args: Namespace) -> Embeddings:
    chosen = {name: getattr(args, name) for name in ("prompt", "prompt_name", "dimensions")}
    none = embedder.embed_and_count([], **chosen)
    found = none._replace(vectors=np.empty((len(texts), none.vectors.shape[1]), np.float32))
    for start in range(0, len(texts), _AT_ONCE):
        with terminal.progress(f"embedded {start:,} of {len(texts):,}"):
            part = embedder.embed_and_count(texts[start : start + _AT_ONCE], **chosen)
        found.vectors[start : start + _AT_ONCE] = part.vectors
        found.tokens.extend(part.tokens)
    return found


def _numbers(vector: NDArray[np.float32]) -> str:
    """With the fewest digits that give each float32 back."""
    if not np.isfinite(vector).all():
        raise trivet.ModelError(
            "an embedding is not finite, which JSON cannot hold.\n"
            "Fix: get the model again, or write a .npy file."
        )
    return f"[{', '.join(vector.astype(str))}]"


def _as_json(found: Embeddings) -> Iterator[str]:
    """Line by line, since the text is several times the size of the array."""
    count, width = found.vectors.shape
    yield f'{{"width": {width}, "tokens": {json.dumps(found.tokens)}, "embeddings": ['
    for number, vector in enumerate(found.vectors, 1):
        yield f"  {_numbers(vector)}{',' * (number < count)}"
    yield "]}"


def _check_output(name: str | None) -> None:
    """Before the work, which may be long."""
    if name is not None and not name.lower().endswith(_FORMATS):
        raise InputError(f"{name!r} names no format.\nFix: end it with .npy or .json.")
    if name is not None and not os.access(Path(name).parent, os.W_OK):
        raise ResourceError(
            f"the folder of {name!r} cannot be written.\nFix: give -o another path."
        )


def _write(name: str, found: Embeddings) -> None:
    try:
        with Path(name).open("wb") as file:
            if name.lower().endswith(".npy"):
                np.save(file, found.vectors)
            else:
                file.writelines(f"{line}\n".encode() for line in _as_json(found))
    except OSError as error:
        raise ResourceError(
            f"{name!r} cannot be written: {error.strerror or error}.\nFix: give -o another path."
        ) from None
