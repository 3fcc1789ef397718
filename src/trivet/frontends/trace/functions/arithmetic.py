"""Arithmetic, comparisons and elementary functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.dispatch import UFUNCS, elementwise, implements
from trivet.frontends.trace.operands import cast, common_shape, promoted, traced


def _pairwise(op: Any) -> Any:
    return lambda *arrays: TracedArray(*map(op, *(x.parts for x in arrays)))


def _times(a: TracedArray, b: TracedArray) -> TracedArray:
    (p, q), (r, s) = a.parts, b.parts
    return TracedArray(p * r - q * s, p * s + q * r)


elementwise(np.add, ops.add, boolean=ops.bit_or, complex=_pairwise(ops.add))
elementwise(np.subtract, ops.subtract, complex=_pairwise(ops.subtract))
elementwise(np.multiply, ops.multiply, boolean=ops.bit_and, complex=_times)
elementwise(np.divide, ops.divide)
elementwise(np.negative, ops.negate, complex=_pairwise(ops.negate))
elementwise(np.conjugate, lambda x: x, complex=lambda z: TracedArray(z.parts[0], -z.parts[1]))
elementwise(np.absolute, ops.absolute, boolean=lambda x: x)
elementwise(np.maximum, ops.maximum)
elementwise(np.minimum, ops.minimum)
elementwise(np.less, ops.less)
elementwise(np.less_equal, ops.less_equal)
elementwise(np.greater, lambda a, b: ops.less(b, a))
elementwise(np.greater_equal, lambda a, b: ops.less_equal(b, a))
elementwise(np.equal, ops.equal)
elementwise(np.not_equal, ops.not_equal)
elementwise(np.bitwise_and, ops.bit_and)
elementwise(np.bitwise_or, ops.bit_or)
for _name in ("exp", "log", "log1p", "sqrt", "sin", "cos", "tanh"):
    elementwise(getattr(np, _name), getattr(ops, _name))


def _power(operands: Sequence[Any], loop: Sequence[np.dtype[Any]]) -> TracedArray:
    x, exponent = map(traced, operands, loop)
    if type(operands[1]) in (int, float) and operands[1] in (2, 3):
        product: TracedArray = x * x if operands[1] == 2 else x * x * x
        return product
    power = ops.power if x.part_type.is_float else ops.integer_power
    return TracedArray(power(x.value, exponent.value))


UFUNCS[np.power] = _power


@implements(np.where)
def where(condition: Any, x: Any, y: Any, /) -> TracedArray:
    flags, (x, y) = cast(traced(condition), bool), promoted(x, y)
    common_shape(flags, x, y)
    return TracedArray(
        *(ops.select(flags.value, *pair) for pair in zip(x.parts, y.parts, strict=True))
    )
