"""RESCALE and RESIZE."""

from __future__ import annotations

from trivet import ops
from trivet.frontends.tosa.operators.step import Step, between, long, lowers, single, wide
from trivet.frontends.tosa.rules import scaling as rules
from trivet.ir import dtypes
from trivet.ir.graph import Value


def scaled(x: Value, multiplier: Value, shift: Value, twice: bool = False) -> Value:
    """`x * multiplier / 2**shift` in i64, with halves rounded up, and rounded `twice` or once."""
    count = long(shift)
    half = ops.shift_left(1, count - 1)
    if twice:
        nudge = ops.convert(ops.less(31, count), dtypes.i64) * 2**30
        half = ops.select(ops.less(x, 0), half - nudge, half + nudge)
    return ops.shift_right(long(x) * long(multiplier) + half, count)


@lowers("RESCALE")
def rescale(
    step: Step, x: Value, multiplier: Value, shift: Value, input_zero: Value, output_zero: Value
) -> Value:
    """INEXACT_ROUND gives SINGLE_ROUND's result, which is within what it allows."""

    def extended(y: Value, unsigned: bool) -> Value:
        y = ops.bitcast(y, dtypes.unsigned(y.dtype.bits)) if unsigned else y
        return ops.convert(y, dtypes.i32)

    if x.dtype.bits < 32:
        x = extended(x, step["input_unsigned"]) - extended(
            single(input_zero), step["input_unsigned"]
        )
    if not step["per_channel"]:
        multiplier, shift = single(multiplier), single(shift)
    if multiplier.array is None:
        step.expect(rules.MULTIPLIER, lambda: ops.less_equal(0, multiplier))
    if shift.array is None:
        step.expect(rules.SCALE_SHIFT, lambda: between(shift, 2, 62))
    if step["scale32"]:
        step.expect(rules.RANGE, lambda: between(ops.shift_right(long(x), long(shift) - 1), -1, 0))
    y = scaled(x, multiplier, shift, step["rounding_mode"] == "DOUBLE_ROUND")
    zero = extended(single(output_zero), step["output_unsigned"])
    step.expect_fits(
        lambda: ops.select(between(y, -(2**31), 2**31 - 1), y + long(zero), y), "int32"
    )
    held = dtypes.unsigned(step.dtype.bits) if step["output_unsigned"] else step.dtype
    result = ops.convert(y, dtypes.i32)
    if held is not dtypes.i32:
        result = ops.convert(ops.clamp(result + zero, held.lowest, held.highest), held)
    return ops.bitcast(result, step.dtype)


@lowers("RESIZE")
def resize(step: Step, x: Value, *_: Value) -> Value:
    scale, offsets = step.use.numbers("scale"), step.use.numbers("offset")
    nearest = step["mode"] == "NEAREST"
    y = x if nearest else wide(x) if x.dtype.is_float else ops.convert(x, step.dtype)
    for axis in (2, 1):
        unit, stride = scale[2 * axis - 2 : 2 * axis]
        # One unit is added and taken away again, so that the division rounds down.
        place = ops.iota(step.shape[axis]) * stride + (offsets[axis - 1] + unit)
        below, beyond = place / unit - 1, ops.remainder(place, unit)
        last = step.use.shape("input")[axis] - 1
        first, second = ops.clamp(below, 0, last), ops.clamp(below + 1, 0, last)
        if nearest:
            y = ops.take(y, ops.select(ops.less(2 * beyond, unit), first, second), axis)
            continue
        share, whole = ops.convert(beyond, y.dtype), unit
        if y.dtype.is_float:
            share, whole = share / unit, 1
        a, b = ops.take(y, first, axis), ops.take(y, second, axis)
        y = a * ops.broadcast(whole - share, a.shape, [axis]) + b * ops.broadcast(
            share, b.shape, [axis]
        )
    return ops.convert(y, step.dtype)
