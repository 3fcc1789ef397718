"""The rules of operators that work element by element, and of reductions."""

from __future__ import annotations

from trivet.frontends.tosa import elements
from trivet.frontends.tosa.rules.rule import (
    FLOATS,
    FP8,
    OVERFLOW,
    Finding,
    Use,
    advisory,
    axis_of,
    basic,
    define,
    differs,
    error,
    outside,
    per_element,
    zero_point,
)
from trivet.ir.dtypes import Array

SHIFT = per_element("a shift must be less than the width of its type, and not negative")
DIVISOR = per_element("a divisor must not be 0")
POWER = per_element("both must be finite, the base not negative, and one of them positive")
SLOPE = per_element("neighbouring entries of an int16 table must differ by an int16")
NUMBER = per_element("a NaN must not be cast to an integer")

_UNARY = "input1:T(shape) -> output:T(shape)"
_BINARY = "input1:T input2:T -> output:T"
_INTEGERS = "int8, int16, int32"


def _stretched(use: Use) -> list[tuple[int, ...]]:
    return [x.shape for name, x in use.tensors.items() if name.startswith("input")]


def _ranks(use: Use) -> Finding:
    ranks = [*map(len, _stretched(use)), len(use.shape("output"))]
    return len(set(ranks)) > 1 and f"the ranks are {ranks}"


def _clash(use: Use) -> Finding:
    shapes = _stretched(use)
    clash = any(len(set(sizes) - {1}) > 1 for sizes in zip(*shapes, strict=True))
    return clash and f"they are {' and '.join(str(list(shape)) for shape in shapes)}"


def _broadcast(use: Use) -> Finding:
    return differs(use.shape("output"), list(map(max, zip(*_stretched(use), strict=True))))


_BROADCASTS = (
    basic("the inputs and the output must have one rank", _ranks),
    basic("the inputs' sizes must be equal or 1 along each axis", _clash),
    error("the output's shape must be the inputs' broadcast", _broadcast),
)


def clamp_bounds(use: Use) -> tuple[Array, Array]:
    low, high = (elements.stored(use.type("input"), (), use[x]) for x in ("min_val", "max_val"))
    return low, high


def _short_bounds(use: Use) -> Finding:
    return min(len(use["min_val"]), len(use["max_val"])) < elements.DTYPES[use.type("input")].size


def _unordered(use: Use) -> Finding:
    low, high = (bound.item() for bound in clamp_bounds(use))
    return not low <= high and f"they are {low} and {high}"


define("ERF SIGMOID TANH", "input:T(shape) -> output:T(shape)", f"T; {FLOATS}")
define("CEIL COS EXP FLOOR LOG RECIPROCAL RSQRT SIN", _UNARY, f"T; {FLOATS}")
define("ABS", _UNARY, f"T; INT: int32; {FLOATS}", OVERFLOW)
define("BITWISE_NOT", _UNARY, f"T; INT: {_INTEGERS}")
define("CLZ", _UNARY, "T; INT: int32")
define("LOGICAL_NOT", _UNARY, "T; INT|FP: bool")
define(
    "NEGATE",
    "input1:T(shape) input1_zp!:T[1] output_zp!:T[1] -> output:T(shape)",
    f"T; INT: {_INTEGERS}; {FLOATS}",
    zero_point("input1_zp"),
    zero_point("output_zp"),
    OVERFLOW,
)
define(
    "CLAMP",
    "input:T(shape) -> output:T(shape)",
    f"T; INT: int8; INT16: int16; {FLOATS}",
    basic("min_val and max_val must each hold an element of the input's type", _short_bounds),
    error("min_val must be at most max_val, and neither NaN", _unordered),
)

define("ADD SUB", _BINARY, f"T; INT|FP: int32; {FLOATS}", *_BROADCASTS, OVERFLOW)
define("ARITHMETIC_RIGHT_SHIFT", _BINARY, f"T; INT: {_INTEGERS}", *_BROADCASTS, SHIFT)
define("BITWISE_AND BITWISE_OR BITWISE_XOR", _BINARY, f"T; INT: {_INTEGERS}", *_BROADCASTS)
define("INTDIV", _BINARY, "T; INT|FP: int32", *_BROADCASTS, DIVISOR, OVERFLOW)
define("LOGICAL_AND LOGICAL_OR LOGICAL_XOR", _BINARY, "T; INT|FP: bool", *_BROADCASTS)
define(
    "LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT",
    _BINARY,
    f"T; INT|FP: {_INTEGERS}",
    *_BROADCASTS,
    SHIFT,
)
define("MAXIMUM MINIMUM", _BINARY, f"T; INT: int32; {FLOATS}", *_BROADCASTS)
define("POW", _BINARY, f"T; {FLOATS}", *_BROADCASTS, POWER)

MUL_SHIFT = advisory("shift must be 0 to 63", lambda u: outside(u.numbers("shift"), 0, 63), "shift")
MUL_UNSHIFTED = advisory(
    "shift must be 0 unless the inputs are int32",
    lambda use: use.type("input1") != "int32" and outside(use.numbers("shift"), 0, 0),
    "shift",
)
define(
    "MUL",
    "input1:In input2:In shift!:int8[1] -> output:Out",
    """In Out; INT: int8 int32, int16 int32; INT|FP: int32 int32; FP: fp16 fp16, fp32 fp32;
    BF16: bf16 bf16""",
    *_BROADCASTS,
    MUL_SHIFT,
    MUL_UNSHIFTED,
    OVERFLOW,
)
define(
    "EQUAL GREATER GREATER_EQUAL",
    "input1:T input2:T -> output:bool",
    f"T; INT: int32; {FLOATS}",
    *_BROADCASTS,
)
define(
    "SELECT",
    "input1:bool input2:T input3:T -> output:T",
    f"T; INT|FP: bool; INT: {_INTEGERS}; {FLOATS}",
    *_BROADCASTS,
)
define(
    "TABLE",
    "input1:In(shape) table!:In[size] -> output:Out(shape)",
    "In Out; INT: int8 int8; INT16: int16 int32",
    error(
        "the table must have 256 entries for int8, and 513 for int16",
        lambda use: differs(use.shape("table"), [256 if use.type("table") == "int8" else 513]),
    ),
    SLOPE,
)


def _pairs(first: str, second: str) -> str:
    """Rows that cast each of some types to each of some others, and back."""
    return ", ".join(f"{a} {b}, {b} {a}" for a in first.split() for b in second.split())


define(
    "CAST",
    "input:In(shape) -> output:Out(shape)",
    f"""In Out;
    INT: {_pairs("bool", "int8 int16 int32")}, {_pairs("int8", "int16 int32")},
        {_pairs("int16", "int32")};
    FP: {_pairs("int8 int16 int32", "fp16 fp32")}, {_pairs("fp16", "fp32")};
    BF16: {_pairs("int8 int16 int32 fp32", "bf16")};
    FP8E4M3: {_pairs("fp16 fp32", "fp8e4m3")}; FP8E4M3&BF16: {_pairs("bf16", "fp8e4m3")};
    FP8E5M2: {_pairs("fp16 fp32", "fp8e5m2")}; FP8E5M2&BF16: {_pairs("bf16", "fp8e5m2")}""",
    NUMBER,
)


def _reduced(use: Use, *kept: int) -> Finding:
    shape, axis = use.shape("input"), use["axis"]
    return differs(use.shape("output"), (*shape[:axis], *kept, *shape[axis + 1 :]))


_REDUCES = "input:T -> output:T"
_ALONG = (
    axis_of("input"),
    error("the output's shape must be the input's, with 1 at axis", lambda use: _reduced(use, 1)),
)
define("REDUCE_ALL REDUCE_ANY", _REDUCES, "T; INT|FP: bool", *_ALONG)
define("REDUCE_MAX REDUCE_MIN", _REDUCES, f"T; INT: {_INTEGERS}; {FLOATS}", *_ALONG)
define("REDUCE_PRODUCT", _REDUCES, f"T; {FLOATS}", *_ALONG)
define("REDUCE_SUM", _REDUCES, f"T; INT: int32; {FLOATS}", *_ALONG, OVERFLOW)
define(
    "ARGMAX",
    "input:T -> output:int32",
    f"T; INT: int8; INT16: int16; {FLOATS}; {FP8}",
    axis_of("input"),
    error("the output's shape must be the input's, without axis", _reduced),
)
