"""Operators that work element by element, and reductions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from trivet import ops
from trivet.frontends.tosa.operators.step import (
    LOWERINGS,
    Step,
    between,
    extreme,
    long,
    lowers,
    saturated,
    single,
    wide,
)
from trivet.frontends.tosa.rules import elementwise as rules
from trivet.ir import dtypes
from trivet.ir.graph import Value
from trivet.ops.elementwise import leading_zeros

_PLAIN: dict[str, Callable[..., Value]] = {
    "BITWISE_AND": ops.bit_and,
    "BITWISE_NOT": ops.bit_not,
    "BITWISE_OR": ops.bit_or,
    "BITWISE_XOR": ops.bit_xor,
    "CEIL": ops.ceil,
    "CLZ": leading_zeros,
    "COS": ops.cos,
    "EQUAL": ops.equal,
    "ERF": ops.erf,
    "EXP": ops.exp,
    "FLOOR": ops.floor,
    "GREATER": lambda a, b: ops.less(b, a),
    "GREATER_EQUAL": lambda a, b: ops.less_equal(b, a),
    "IDENTITY": lambda x: x,
    "LOG": ops.log,
    "LOGICAL_AND": ops.bit_and,
    "LOGICAL_NOT": ops.bit_not,
    "LOGICAL_OR": ops.bit_or,
    "LOGICAL_XOR": ops.bit_xor,
    "RECIPROCAL": lambda x: 1 / x,
    "RSQRT": lambda x: ops.convert(1 / ops.sqrt(wide(x)), x.dtype),
    "SELECT": ops.select,
    "SIGMOID": ops.logistic,
    "SIN": ops.sin,
    "TANH": ops.tanh,
    "VARIABLE_WRITE": lambda x: x,
    "VARIABLE_READ": lambda x: x,
}


def _plain(compute: Callable[..., Value], step: Step, *operands: Value) -> Value:
    return compute(*operands)


def _checked(compute: Callable[..., Value], step: Step, *operands: Value) -> Value:
    step.expect_fits(lambda: compute(*map(long, operands)))
    return compute(*operands)


LOWERINGS.update((name, partial(_plain, compute)) for name, compute in _PLAIN.items())
LOWERINGS["ABS"] = partial(_checked, ops.absolute)
LOWERINGS["ADD"] = partial(_checked, ops.add)
LOWERINGS["SUB"] = partial(_checked, ops.subtract)


@lowers("INTDIV")
def divide(step: Step, a: Value, b: Value) -> Value:
    step.expect(rules.DIVISOR, lambda: ops.broadcast_to(ops.not_equal(b, 0), step.shape))
    return _checked(ops.divide, step, a, b)


@lowers("MUL")
def multiply(step: Step, a: Value, b: Value, shift: Value) -> Value:
    shift = single(shift)
    step.expect(rules.MUL_SHIFT, lambda: between(shift, 0, 63))
    if a.dtype is not dtypes.i32:
        step.expect(rules.MUL_UNSHIFTED, lambda: ops.equal(shift, 0))
        return ops.convert(a, step.dtype) * ops.convert(b, step.dtype)
    if shift.array is not None and not shift.array:
        return a * b
    count = long(shift)
    product = ops.shift_right(long(a) * long(b) + ops.shift_left(1, count - 1), count)
    step.expect_fits(lambda: ops.select(ops.equal(count, 0), 0, product))
    return ops.convert(product, dtypes.i32)


@lowers("NEGATE")
def negate(step: Step, x: Value, input_zero: Value, output_zero: Value) -> Value:
    if x.dtype.is_float or x.dtype is dtypes.i32:
        step.expect_fits(lambda: -long(x))
        return -x
    y, before, after = (ops.convert(n, dtypes.i32) for n in (x, input_zero, output_zero))
    return saturated(single(before + after) - y, x.dtype)


@lowers("POW")
def power(step: Step, base: Value, exponent: Value) -> Value:
    def defined() -> Value:
        finite = ops.bit_and(*(ops.less(ops.absolute(x), math.inf) for x in (base, exponent)))
        positive = ops.bit_or(ops.less(0, base), ops.less(0, exponent))
        return ops.bit_and(finite, ops.bit_and(ops.less_equal(0, base), positive))

    step.expect(rules.POWER, defined)
    return ops.power(base, exponent)


def _expect_count(step: Step, count: Value) -> None:
    last = count.dtype.bits - 1
    step.expect(rules.SHIFT, lambda: ops.broadcast_to(between(count, 0, last), step.shape))


@lowers("LOGICAL_LEFT_SHIFT")
def shift_left(step: Step, x: Value, count: Value) -> Value:
    _expect_count(step, count)
    return ops.shift_left(x, count)


@lowers("LOGICAL_RIGHT_SHIFT")
def shift_right(step: Step, x: Value, count: Value) -> Value:
    _expect_count(step, count)
    unsigned = (ops.bitcast(n, dtypes.unsigned(x.dtype.bits)) for n in (x, count))
    return ops.bitcast(ops.shift_right(*unsigned), x.dtype)


@lowers("ARITHMETIC_RIGHT_SHIFT")
def shift_right_with_sign(step: Step, x: Value, count: Value) -> Value:
    _expect_count(step, count)
    if not step["round"]:
        return ops.shift_right(x, count)
    last_lost = ops.bit_and(ops.shift_right(x, count - 1), 1)
    return ops.shift_right(x, count) + ops.select(ops.less(0, count), last_lost, 0)


@lowers("MAXIMUM", "MINIMUM")
def either(step: Step, a: Value, b: Value) -> Value:
    pick = ops.maximum if step.use.operator.name == "MAXIMUM" else ops.minimum
    if not a.dtype.is_float or step["nan_mode"] == "PROPAGATE":
        return pick(a, b)
    return ops.select(ops.is_nan(a), b, ops.select(ops.is_nan(b), a, pick(a, b)))


@lowers("CLAMP")
def clamp(step: Step, x: Value) -> Value:
    low, high = map(ops.constant, rules.clamp_bounds(step.use))
    if x.dtype.is_float and step["nan_mode"] == "IGNORE":
        x = ops.select(ops.is_nan(x), low, x)
    return ops.clamp(x, low, high)


@lowers("TABLE")
def look_up(step: Step, x: Value, table: Value) -> Value:
    place = ops.convert(x, dtypes.i32) - x.dtype.lowest
    if x.dtype is dtypes.i8:
        return ops.take(table, place, 0)
    entries, entry = ops.convert(table, dtypes.i32), ops.shift_right(place, 7)
    base = ops.take(entries, entry, 0)
    slope = ops.take(entries, entry + 1, 0) - base
    step.expect(rules.SLOPE, lambda: between(slope, x.dtype.lowest, x.dtype.highest))
    return base * 128 + slope * ops.bit_and(place, 127)


@lowers("CAST")
def cast(step: Step, x: Value) -> Value:
    if x.dtype.is_float and step.dtype.is_integer:
        step.expect(rules.NUMBER, lambda: ops.equal(x, x))
        return ops.convert(ops.round_even(wide(x)), step.dtype)
    return ops.convert(x, step.dtype)


_MONOIDS = {"ALL": ops.MIN, "ANY": ops.MAX, "MAX": ops.MAX, "MIN": ops.MIN}


@lowers("REDUCE_ALL", "REDUCE_ANY", "REDUCE_MAX", "REDUCE_MIN")
def reduce_extreme(step: Step, x: Value) -> Value:
    operator = step.use.operator
    by, nan_mode = _MONOIDS[operator.name[-3:]], operator.attributes.get("nan_mode", "")
    return extreme(x, by, nan_mode, lambda y, by: ops.reduce(y, by, [step["axis"]], keep=True))


@lowers("REDUCE_PRODUCT")
def reduce_product(step: Step, x: Value) -> Value:
    return ops.reduce(x, ops.PRODUCT, [step["axis"]], keep=True)


@lowers("REDUCE_SUM")
def reduce_sum(step: Step, x: Value) -> Value:
    step.expect_fits(lambda: ops.cumulate(long(x), ops.SUM, step["axis"]))
    return ops.reduce(x, ops.SUM, [step["axis"]], keep=True)


@lowers("ARGMAX")
def argmax(step: Step, x: Value) -> Value:
    """The first of the greatest. A NaN is the greatest, or else is passed over."""
    axis, x = step["axis"], wide(x)
    count, ignores = x.shape[axis], x.dtype.is_float and step["nan_mode"] == "IGNORE"
    numbers = ops.select(ops.is_nan(x), -math.inf, x) if ignores else x
    found = ops.equal(x, ops.reduce(numbers, ops.MAX, [axis], keep=True))
    if x.dtype.is_float and not ignores:
        found = ops.bit_or(found, ops.is_nan(x))
    assert isinstance(count, int)
    places = ops.broadcast(ops.convert(ops.iota(count), dtypes.i32), x.shape, [axis])
    first = ops.reduce(ops.select(found, places, count), ops.MIN, [axis])
    return ops.select(ops.equal(first, count), 0, first) if ignores else first
