"""The inputs for a call: from the user's files, or else made from a fixed seed."""

from __future__ import annotations

import math
import os
import re
import warnings
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trivet import InputError, ResourceError, TensorSpec, UnpredictableWarning
from trivet.api.source import Source
from trivet.cli import arrays, terminal
from trivet.runtime.arguments import Shapes

_WORDS = ("a", "model", "reads", "these", "seeded", "words")
_RATE = re.compile(r"sr|sampl(e|ing)_?rate")
_NEUTRAL_AT_ONE = re.compile(r"scale|speed|temperature|repeats|steps|^(top_?)?k$")


def gather(args: Namespace, source: Source) -> dict[str, Any]:
    """Comes before compiling, so that a mistyped path or name fails early."""
    from trivet.cli import shapes
    from trivet.runtime.arguments import check_names

    with terminal.progress("reading"):
        model = shapes.outline(source)
    signature = model.signature
    if args.input:
        feeds = arrays.read(args.input, signature)
        check_names(signature.inputs + signature.defaults, feeds)
        return feeds
    feeds = seeded(signature.inputs, shapes.complete(model, dict(args.shape)))
    if source.is_tosa:
        feeds |= _zeroed_constants(args, feeds)
    if feeds:
        made = ", ".join(f"{name!r} {list(arrays.shape_of(x))}" for name, x in feeds.items())
        terminal.note(f"Using seeded inputs: {made}. Pass your own with -i.")
    return feeds


def _zeroed_constants(args: Namespace, feeds: dict[str, Any]) -> dict[str, Any]:
    """Zeros suit a zero point or a fill. A shape or a scale cannot be made up."""
    from trivet.tosa import validate

    with warnings.catch_warnings(action="ignore", category=UnpredictableWarning):
        alone = validate(args.model, args.level)
        zeros = {name: np.zeros_like(feeds[name]) for name in alone.runtime_constants}
        report = validate(args.model, args.level, zeros) if zeros else alone
    if report.problems or len(report.advisories) > len(alone.advisories):
        raise InputError(
            f"inputs cannot be seeded, since zeros will not do for the run-time constants "
            f"{', '.join(map(repr, zeros))}.\n"
            f"Fix: pass all the inputs with -i. `trivet check` lists them."
        )
    return zeros


def seeded(specs: Sequence[TensorSpec], shapes: Shapes) -> dict[str, Any]:
    elements = sum(math.prod(max(size, 1) for size in shape) for shape in shapes.values())
    if 16 * elements > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        raise ResourceError(
            f"inputs of the shapes {dict(shapes)} would not fit in this machine's memory.\n"
            f"Fix: give smaller ones with --shape."
        )
    random = np.random.RandomState(0)  # unlike a Generator's, its stream is the same in every NumPy
    length = min((shape[1] for shape in shapes.values() if len(shape) > 1), default=1)
    feeds: dict[str, Any] = {}
    for spec in (spec for spec in specs if spec.name in shapes):
        array = np.asarray(_values(spec, shapes[spec.name], length, random)).astype(spec.dtype)
        feeds[spec.name] = {"tensor": array, "sequence": [array], "map": {}, "maps": [{}]}[
            spec.kind
        ]
    return feeds


def _values(
    spec: TensorSpec, shape: tuple[int, ...], length: int, random: np.random.RandomState
) -> NDArray[Any]:
    """Values that ordinary models take: none masked, no index above 1, no negative float."""
    name = spec.name.lower()
    if spec.dtype == object:
        return np.array(_WORDS)[random.randint(len(_WORDS), size=shape)]
    if math.prod(shape) == 1 and _RATE.fullmatch(name):
        return np.full(shape, 16_000)
    if "mask" in name or (len(shape) < 2 and _NEUTRAL_AT_ONE.search(name)):
        return np.ones(shape)
    if "int" not in spec.dtype.name and spec.dtype != bool:
        return random.random_sample(shape)
    if "type" in name or "segment" in name:
        return np.zeros(shape)
    if len(shape) < 2 and "len" in name:
        return np.full(shape, length)
    pixels = spec.dtype == np.uint8 and len(shape) > 2
    return random.randint(256 if pixels else 2, size=shape)
