"""The arguments that several commands share."""

from __future__ import annotations

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace, _ActionsContainer
from typing import Any

from trivet.api.loading import frontend
from trivet.api.settings import TARGETS, Settings, settings
from trivet.api.source import Source
from trivet.frontends.tosa.levels import DEFAULT_LEVEL, LEVELS
from trivet.runtime.cache.folder import size_of

MODEL = "an ONNX or TOSA file, or hf://owner/repo/file"


def add_model(parser: ArgumentParser, what: str = MODEL) -> None:
    parser.add_argument("model", metavar="MODEL", help=what)
    add_level(parser)


def add_level(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--level",
        type=str.lower,
        choices=LEVELS,
        default=DEFAULT_LEVEL,
        help=f"the limits that a TOSA graph must keep within (default: {DEFAULT_LEVEL})",
    )


def add_files(parser: _ActionsContainer) -> None:
    parser.add_argument(
        "-i",
        "--input",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="one input as NAME=FILE.npy, or several as FILE.npz (repeatable)",
    )


def add_inputs(parser: ArgumentParser) -> None:
    either = parser.add_mutually_exclusive_group()
    add_files(either)
    either.add_argument(
        "--shape",
        action="append",
        default=[],
        type=_named_shape,
        metavar="NAME=1,128",
        help="an input's shape, which the other inputs follow (repeatable)",
    )


def add_examples(parser: ArgumentParser) -> None:
    add_inputs(parser)
    parser.add_argument(
        "--example",
        action="append",
        default=[],
        metavar="FILE.npz",
        help="the inputs of a call to make code for, as -i and --shape give one (repeatable)",
    )


def add_isa(parser: ArgumentParser) -> None:
    parser.add_argument("--isa", help="the instruction set, such as avx2 (default: this machine's)")


def add_quantize(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--quantize", type=str.lower, choices=("q8_0", "q4_0"), help="shrink the weights at load"
    )


def add_settings(parser: ArgumentParser, target: bool = True) -> None:
    parser.add_argument("--threads", type=count, metavar="N", help="default: all that are allowed")
    add_isa(parser)
    if target:
        parser.add_argument("--target", choices=TARGETS, default="cpu", help="default: cpu")
    parser.add_argument(
        "--memory-limit", type=size, metavar="BYTES", help="the most a call may need, such as 512M"
    )


def add_timeout(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--timeout", type=seconds, metavar="SECONDS", help="the longest that a call may take"
    )


def chosen_model(args: Namespace) -> Source:
    return frontend(args.model, args.level)


def chosen_settings(args: Namespace) -> Settings:
    return settings(args.target, args.isa, args.threads, args.memory_limit)


def keywords(args: Namespace) -> dict[str, Any]:
    """The settings, as the public classes take them."""
    return {name: getattr(args, name) for name in ("threads", "target", "isa", "memory_limit")}


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def real(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ArgumentTypeError(f"{text!r} is not a finite number")
    return number


def seconds(text: str) -> float:
    if (number := real(text)) <= 0:
        raise ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
    return number


def size(text: str) -> int:
    if (number := size_of(text)) is None:
        raise ArgumentTypeError(f"{text!r} is not a size such as 1000000, 512M or 1.5G")
    return number


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, listed = text.rpartition("=")
    sizes = [size.strip() for size in listed.split(",")] if listed else []
    if not name or not all(size.isdecimal() for size in sizes):
        raise ArgumentTypeError(f"{text!r} is not a name and its sizes, such as input_ids=1,128")
    return name, tuple(map(int, sizes))
