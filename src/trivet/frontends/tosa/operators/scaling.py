"""RESCALE and RESIZE."""

from __future__ import annotations

from functools import partial

from trivet import ops
from trivet.frontends.tosa.operators.step import (
    Step,
    between,
    long,
    lowers,
    saturated,
    single,
    wide,
    within,
)
from trivet.frontends.tosa.rules import scaling as rules
from trivet.frontends.tosa.rules.rule import OVERFLOW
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


def _scaled_in_f32(x: Value, multiplier: Value, shift: Value, zero: Value) -> Value:
    """INEXACT_ROUND allows these roundings, and with them we give the bits of Arm's model."""
    x, multiplier, unit, zero = (
        ops.convert(n, dtypes.f32) for n in (x, multiplier, ops.shift_left(1, long(shift)), zero)
    )
    return ops.convert(ops.round_even(x * (multiplier / unit)) + zero, dtypes.i32)


def _extended(x: Value, unsigned: bool) -> Value:
    return ops.convert(ops.bitcast(x, dtypes.unsigned(x.dtype.bits)) if unsigned else x, dtypes.i32)


@lowers("RESCALE")
def rescale(
    step: Step, x: Value, multiplier: Value, shift: Value, input_zero: Value, output_zero: Value
) -> Value:
    if x.dtype.bits < 32:
        unsigned = step["input_unsigned"]
        x = _extended(x, unsigned) - _extended(single(input_zero), unsigned)
    if not step["per_channel"]:
        multiplier, shift = single(multiplier), single(shift)
    zero, rounding = _extended(single(output_zero), step["output_unsigned"]), step["rounding_mode"]
    held = dtypes.unsigned(step.dtype.bits) if step["output_unsigned"] else step.dtype
    exact = partial(scaled, x, multiplier, shift, twice=rounding == "DOUBLE_ROUND")

    def fits() -> Value:
        y = exact()
        return ops.bit_and(within(y, "int32"), within(y + long(zero), "int32"))

    step.expect(rules.MULTIPLIER, lambda: ops.less_equal(0, multiplier))
    step.expect(rules.SCALE_SHIFT, lambda: between(shift, 2, 62))
    if step["scale32"]:
        step.expect(rules.RANGE, lambda: between(ops.shift_right(long(x), long(shift) - 1), -1, 0))
    step.expect(OVERFLOW, fits)
    if rounding == "INEXACT_ROUND":
        y = _scaled_in_f32(x, multiplier, shift, zero)
    else:
        y = ops.convert(exact(), dtypes.i32)
        y = y if held is dtypes.i32 else y + zero
    return ops.bitcast(saturated(y, held), step.dtype)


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
        of_a, of_b = (ops.broadcast(part, a.shape, [axis]) for part in (whole - share, share))
        y = a * of_a + b * of_b
    return ops.convert(y, step.dtype)
