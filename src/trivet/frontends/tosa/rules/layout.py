"""The rules of operators that move elements, or make them."""

from __future__ import annotations

import math

from trivet.frontends.tosa.graph import brief
from trivet.frontends.tosa.rules.rule import (
    FLOATS,
    FP8,
    Condition,
    Finding,
    Use,
    axis_of,
    basic,
    define,
    differs,
    error,
    limit,
    outside,
    per_element,
)

INDEX = per_element("an index must be one of the K that there are")
DISTINCT = per_element("a batch's indices must differ from each other")

_NUMBERS = f"T; INT: int8, int16, int32; {FLOATS}; {FP8}"
_MOVED = f"{_NUMBERS}; INT|FP: bool"
_ANY = f"T; INT|FP: bool, int8, int16, int32; INT4: int4; INT16: int48; {FLOATS}; {FP8}"


def _ranks(use: Use) -> Finding:
    ranks = use.tensors["input1"].rank, use.tensors["output"].rank
    return (ranks[0] != ranks[1] or not ranks[0]) and f"they are {ranks[0]} and {ranks[1]}"


_SAME_RANK = basic("input1 and output must have one rank, of at least 1", _ranks)


def _per_axis(name: str, each: int = 1, of: str = "input1") -> Condition:
    def breach(use: Use) -> Finding:
        (count,), rank = use.shape(name), use.tensors[of].rank
        return count != each * rank and f"it has {count}, for {rank} axes"

    return basic(f"{name} must have {each} for each axis of {of}", breach)


def _parts(use: Use) -> list[tuple[int, ...]]:
    return [part.shape for part in use.lists["input1"]]


def _misfit(use: Use) -> Finding:
    axis, whole = use["axis"], use.tensors["output"]
    others = [n for i, n in enumerate(whole.shape) if i != axis]
    for part in use.lists["input1"]:
        if part.rank != whole.rank or others != [n for i, n in enumerate(part.shape) if i != axis]:
            return f"{part} does not fit {whole}"
    return None


def _joined(use: Use) -> Finding:
    axis = use["axis"]
    return differs([use.shape("output")[axis]], [sum(shape[axis] for shape in _parts(use))])


define(
    "CONCAT",
    "input1*:T -> output:T",
    f"T; INT|FP: bool; INT: int8, int32; INT16: int16; {FLOATS}; {FP8}",
    basic("there must be an input", lambda use: not _parts(use)),
    limit("the number of inputs", "list_size", lambda use: [len(_parts(use))]),
    axis_of("output"),
    basic("each input must have the output's shape, except along axis", _misfit),
    error("the output's size along axis must be the sum of the inputs'", _joined),
)


def _padded(use: Use) -> Finding:
    padding = use.numbers("padding")
    axes = zip(padding[::2], use.shape("input1"), padding[1::2], strict=True)
    return differs(use.shape("output"), list(map(sum, axes)))


define(
    "PAD",
    "input1:T padding!:shape[count] pad_const!:T[1] -> output:T",
    _MOVED,
    _SAME_RANK,
    _per_axis("padding", 2),
    error("padding must not be negative", lambda u: outside(u.numbers("padding"), 0), "padding"),
    error("the output's shape must be input1's with the padding", _padded, "padding"),
)


def _counts(use: Use) -> Finding:
    before, after = (math.prod(use.shape(name)) for name in ("input1", "output"))
    return before != after and f"they have {before} and {after}"


define(
    "RESHAPE",
    "input1:T shape!:shape[count] -> output:T",
    _MOVED,
    error("input1 and output must have as many elements as each other", _counts),
    _per_axis("shape", of="output"),
    error(
        "shape must be the output's",
        lambda use: differs(use.numbers("shape"), use.shape("output")),
        "shape",
    ),
)
define("REVERSE", "input1:T(shape) -> output:T(shape)", _MOVED, axis_of("input1"))


def _past_the_end(use: Use) -> Finding:
    axes = zip(use.numbers("start"), use.numbers("size"), use.shape("input1"), strict=True)
    return next((f"{a} + {n} is past {size}" for a, n, size in axes if a + n > size), None)


define(
    "SLICE",
    "input1:T start!:shape[starts] size!:shape[sizes] -> output:T",
    _MOVED,
    _SAME_RANK,
    _per_axis("start"),
    _per_axis("size"),
    error("start must not be negative", lambda use: outside(use.numbers("start"), 0), "start"),
    error(
        "size must be the output's shape",
        lambda use: differs(use.numbers("size"), use.shape("output")),
        "size",
    ),
    error("the slice must end within input1", _past_the_end, "start", "size"),
)


def _tiled(use: Use) -> Finding:
    pairs = zip(use.shape("input1"), use.numbers("multiples"), strict=True)
    return differs(use.shape("output"), [size * times for size, times in pairs])


define(
    "TILE",
    "input1:T multiples!:shape[count] -> output:T",
    _MOVED,
    _SAME_RANK,
    _per_axis("multiples"),
    error("the output's shape must be input1's times the multiples", _tiled, "multiples"),
)


def _no_order(use: Use) -> Finding:
    return sorted(use["perms"]) != list(range(use.tensors["input1"].rank)) and (
        f"it is {brief(list(use['perms']))}"
    )


define(
    "TRANSPOSE",
    "input1:T -> output:T",
    _MOVED,
    _SAME_RANK,
    basic("perms must name each axis once", _no_order),
    error(
        "the output's shape must be input1's in the order of perms",
        lambda use: differs(use.shape("output"), [use.shape("input1")[n] for n in use["perms"]]),
    ),
)
define("GATHER", "values:T[N,K,C] indices:int32[N,W] -> output:T[N,W,C]", _NUMBERS, INDEX)
define(
    "SCATTER",
    "values_in:T[N,K,C] indices:int32[N,W] input:T[N,W,C] -> values_out:T[N,K,C]",
    _NUMBERS,
    INDEX,
    DISTINCT,
)
define("IDENTITY", "input1:T(shape) -> output:T(shape)", _ANY)
define("CONST", "-> output:T", _ANY)
define("CONST_SHAPE", "-> output:shape[count]", "; INT|FP:")
