"""The rules of RESCALE and RESIZE."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from trivet.frontends.tosa.rules.rule import (
    OVERFLOW,
    Condition,
    Finding,
    Use,
    advisory,
    basic,
    define,
    differs,
    error,
    limit,
    outside,
    per_element,
)

RANGE = per_element("with scale32, a value must fit as many signed bits as its shift")
MULTIPLIER = advisory(
    "multiplier must not be negative",
    lambda use: outside(use.extremes("multiplier"), 0),
    "multiplier",
)
SCALE_SHIFT = advisory(
    "shift must be 2 to 62", lambda use: outside(use.extremes("shift"), 2, 62), "shift"
)


def _zero_point(side: str) -> Condition:
    name = f"{side}_zp"

    def breach(use: Use) -> Finding:
        (zero,), type = use.numbers(name), use.type(name)
        if type == "int16" and use[f"{side}_unsigned"]:
            return zero not in (0, -32768) and f"it is {zero % 65536}, of unsigned int16"
        return type != "int8" and zero != 0 and f"it is {zero}, of {type}"

    return error(f"{name} must be 0, or any int8, or 32768 for unsigned int16", breach, name)


def _wide(use: Use) -> Finding:
    before, after = use.type("input"), use.type("output")
    unsigned = bool(use["input_unsigned"] or use["output_unsigned"])
    return (
        unsigned and not {before, after} <= {"int8", "int16"} and f"they are {before} and {after}"
    )


def _channels(use: Use) -> Finding:
    return differs(use.shape("shift"), use.shape("input")[-1:] if use["per_channel"] else [1])


define(
    "RESCALE",
    """input:In(shape) multiplier!:any[NC] shift!:int8[NC] input_zp!:In[1] output_zp!:Out[1]
    -> output:Out(shape)""",
    """In Out; INT: int8 int8, int8 int16, int8 int32, int16 int8, int16 int16, int16 int32,
    int32 int8, int32 int16, int32 int32; INT16: int48 int8, int48 int16, int48 int32""",
    _zero_point("input"),
    _zero_point("output"),
    error(
        "an int48 input must not have scale32",
        lambda use: use["scale32"] and use.type("input") == "int48",
    ),
    error(
        "DOUBLE_ROUND must have scale32",
        lambda use: use["rounding_mode"] == "DOUBLE_ROUND" and not use["scale32"],
    ),
    error(
        "the input and the output must not both be unsigned",
        lambda use: use["input_unsigned"] and use["output_unsigned"],
    ),
    error("where either side is unsigned, both must be int8 or int16", _wide),
    basic(
        "per_channel must have an input of rank 1 or more",
        lambda use: use["per_channel"] and not use.shape("input"),
    ),
    error("NC must be the input's last size with per_channel, and otherwise 1", _channels),
    basic(
        "multiplier must be int32 with scale32, and otherwise int16",
        lambda use: (
            use.type("multiplier") != ("int32" if use["scale32"] else "int16")
            and f"it is {use.type('multiplier')}"
        ),
    ),
    MULTIPLIER,
    SCALE_SHIFT,
    RANGE,
    OVERFLOW,
)


def _scales(use: Use) -> Iterator[tuple[int, int]]:
    scale = use.numbers("scale")
    return zip(scale[::2], scale[1::2], strict=True)


def _within(name: str, low: int, high: int) -> Condition:
    def breach(use: Use) -> Finding:
        pairs = zip(use.numbers(name), _scales(use), strict=True)
        wrong = ((x, n) for x, (n, _) in pairs if not low * n <= x < high * n)
        return next((f"it holds {x}, for a numerator of {n}" for x, n in wrong), None)

    text = f"{name} must be from {low} to under {high} times the scale's numerator"
    return error(text, breach, name, "scale")


def _sized(breach: Callable[[Use, list[tuple[int, int]]], Finding]) -> Callable[[Use], Finding]:
    """Gives a test how far the image reaches along each axis, and the scale's denominator."""

    def on_reaches(use: Use) -> Finding:
        sizes, ends = use.shape("input")[1:3], (use.numbers("offset"), use.numbers("border"))
        axes = zip(sizes, _scales(use), *ends, strict=True)
        return breach(
            use, [((size - 1) * n - first + last, d) for size, (n, d), first, last in axes]
        )

    return on_reaches


def _mode(use: Use) -> Finding:
    widens = use.type("input") != use.type("output")
    wrong = use.type("input").startswith("int") and widens != (use["mode"] == "BILINEAR")
    return wrong and f"it goes from {use.type('input')} to {use.type('output')} by {use['mode']}"


_GEOMETRY = "scale", "offset", "border"
define(
    "RESIZE",
    """input:In[N,IH,IW,C] scale!:shape[4] offset!:shape[2] border!:shape[2]
    -> output:Out[N,OH,OW,C]""",
    """In Out; INT: int8 int32, int8 int8; INT16: int16 int48, int16 int16;
    FP: fp16 fp16, fp32 fp32; BF16: bf16 bf16""",
    error("integers must widen for BILINEAR, and not for NEAREST", _mode),
    error(
        "each side of both images must be under 16384",
        lambda use: outside(use.shape("input")[1:3] + use.shape("output")[1:3], 1, 16383),
    ),
    basic("scale must be positive", lambda use: outside(use.numbers("scale"), 1), "scale"),
    error(
        "the scale's numerators must be at most 2048",
        lambda use: outside(use.numbers("scale")[::2], 1, 2048),
        "scale",
    ),
    error(
        "the scale must be over 1/16",
        lambda use: next((f"it is {n}/{d}" for n, d in _scales(use) if d >= 16 * n), None),
        "scale",
    ),
    limit("the scale", "scale", lambda use: [n // d for n, d in _scales(use)], "scale"),
    _within("offset", -1, 16),
    _within("border", -16, 1),
    basic(
        "the scale's denominator must divide how far the image reaches",
        _sized(lambda _, axes: next((f"{d} does not divide {n}" for n, d in axes if n % d), None)),
        *_GEOMETRY,
    ),
    error(
        "the output's image must have the size that scale, offset and border give",
        _sized(lambda use, axes: differs(use.shape("output")[1:3], [n // d + 1 for n, d in axes])),
        *_GEOMETRY,
    ),
)
