"""Joins elements along axes by any ufunc: its methods `reduce`, `accumulate`, `outer` and `at`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.dispatch import METHODS
from trivet.frontends.trace.indexing import put
from trivet.frontends.trace.operands import (
    as_axes,
    as_axis,
    cast,
    common_dtype,
    spread_to,
    traced,
)
from trivet.frontends.trace.places import invalid, untraceable
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.graph import Value
from trivet.ops.formulas import is_infinite

_MONOIDS: dict[np.ufunc, ops.Monoid] = {
    np.add: ops.SUM,
    np.multiply: ops.PRODUCT,
    np.maximum: ops.MAX,
    np.minimum: ops.MIN,
}
_SKIPPING: dict[np.ufunc, ops.Monoid] = {np.fmax: ops.MAX, np.fmin: ops.MIN}
_ON_BOOLS: dict[np.ufunc, ops.Monoid] = {
    **dict.fromkeys((np.add, np.maximum, np.fmax, np.logical_or, np.bitwise_or), ops.MAX),
    **dict.fromkeys((np.multiply, np.minimum, np.fmin, np.logical_and, np.bitwise_and), ops.MIN),
}


def _monoid(ufunc: np.ufunc, x: TracedArray) -> ops.Monoid | None:
    """The contracts' way to join each part, if they have one."""
    if x.is_complex:
        return ops.SUM if ufunc is np.add else None
    if x.dtype == bool:
        return _ON_BOOLS.get(ufunc)
    return _MONOIDS.get(ufunc) or (None if x.part_type.is_float else _SKIPPING.get(ufunc))


def _by_numpy(method: Any, x: TracedArray, **options: Any) -> np.dtype[Any]:
    """The dtype that NumPy gives for one element. It also refuses what it would for more."""
    try:
        return np.asarray(method(np.ones((1,) * x.ndim, x.dtype), **options)).dtype
    except (TypeError, ValueError) as error:
        raise invalid(str(error).rstrip(".")) from None


def merged(x: TracedArray, axes: Sequence[int]) -> tuple[TracedArray, int]:
    """The array with one axis in place of these, and which that is."""
    first, others = min(axes, default=0), [n for n in range(x.ndim) if n not in axes]
    order = [*others[:first], *sorted(axes), *others[first:]]
    shape = [x.sizes[n] for n in others]
    shape.insert(first, dims.product(x.sizes[n] for n in axes))
    return x.each(lambda part: ops.reshape(ops.transpose(part, order), shape)), first


def kept(y: TracedArray, x: TracedArray, axes: Sequence[int], keepdims: Any = True) -> TracedArray:
    """A reduction of `x`, with axes of 1 for those that it removed."""
    shape = [1 if n in axes else size for n, size in enumerate(x.sizes)]
    return y.each(lambda part: ops.reshape(part, shape)) if keepdims else y


def require_elements(x: TracedArray, axes: Sequence[int], name: str) -> None:
    for axis in axes:
        current().require(1, "<=", x.sizes[axis], f"the length of axis {axis}, for {name}")


def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> TracedArray:
    x = traced(array)
    axes = as_axes(None if not x.ndim and axis in (0, -1) else axis, x.ndim)
    x = cast(x, _by_numpy(ufunc.reduce, x, axis=tuple(axes), dtype=dtype))
    start = None if initial is None else traced(initial, x.dtype)
    if start is None and ufunc.identity is None:
        if where is not True:
            raise invalid(f"{ufunc.__name__} has no identity for `where`", "pass `initial` too.")
        require_elements(x, axes, f"the {ufunc.__name__}")
    mask = None if where is True else spread_to(cast(traced(where), bool), x.sizes)
    if (by := _monoid(ufunc, x)) is not None:
        x = (
            x
            if mask is None
            else traced(np.where(mask, x, traced(by.identity(x.part_type), x.dtype)))
        )
        y = x.each(lambda part: _joined(part, by, axes))
    elif ufunc in _SKIPPING and not x.is_complex:
        y = _skipping_nan(ufunc, x, axes, mask)
    elif ufunc is np.logaddexp:
        y = _log_of_sum(x if mask is None else traced(np.where(mask, x, -math.inf)), axes)
    else:
        y, start = _in_turn(ufunc, x, axes, start, mask), None
    return kept(y if start is None else ufunc(start, y), x, axes, keepdims)


def _joined(x: Value, by: ops.Monoid, axes: Sequence[int]) -> Value:
    """Bools are joined as bytes, for which kernels are several times as fast."""
    wide = ops.convert(x, dtypes.u8) if x.dtype is dtypes.boolean else x
    return ops.convert(ops.reduce(wide, by, axes), x.dtype)


def _skipping_nan(
    ufunc: np.ufunc, x: TracedArray, axes: Sequence[int], mask: TracedArray | None
) -> TracedArray:
    """It is NaN where no element is a number."""
    by, counts = _SKIPPING[ufunc], ops.equal(x.value, x.value)
    counts = counts if mask is None else ops.bit_and(counts, mask.value)
    extreme = ops.reduce(ops.select(counts, x.value, by.identity(x.part_type)), by, axes)
    return TracedArray(ops.select(_joined(counts, ops.MAX, axes), extreme, math.nan))


def _log_of_sum(x: TracedArray, axes: Sequence[int]) -> TracedArray:
    wide = ops.convert(x.value, x.part_type.computed)
    most = ops.reduce(ops.stop_gradient(wide), ops.MAX, axes, keep=True)
    shift = ops.select(is_infinite(most), 0, most)
    total = ops.log(ops.reduce(ops.exp(wide - shift), ops.SUM, axes))
    return TracedArray(ops.convert(total + ops.reshape(shift, total.shape), x.part_type))


def _in_turn(
    ufunc: np.ufunc,
    x: TracedArray,
    axes: Sequence[int],
    start: TracedArray | None,
    mask: TracedArray | None,
) -> TracedArray:
    rows = _in_front(*merged(x, axes))
    if start is None and ufunc.identity is None:
        start, rows = rows[0], rows[1:]
    elif start is None:
        start = traced(np.array(ufunc.identity).astype(x.dtype))
    flags = None if mask is None else _in_front(*merged(mask, axes))
    return _scanned(ufunc, spread_to(start, rows.sizes[1:]), rows, flags)[0]


def _in_front(x: TracedArray, axis: int) -> TracedArray:
    return x.each(lambda part: ops.move_axis(part, axis, 0))


def _scanned(
    ufunc: np.ufunc, start: TracedArray, rows: TracedArray, flags: TracedArray | None = None
) -> tuple[TracedArray, TracedArray]:
    """The last total, and that after each row. Rows whose flags are false are skipped."""

    def turn(carry: Sequence[Value], row: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        total = cast(ufunc(TracedArray(*carry), TracedArray(*row[: len(carry)])), rows.dtype)
        pairs = zip(total.parts, carry, strict=True)
        parts = [new if flags is None else ops.select(row[-1], new, old) for new, old in pairs]
        return parts, parts

    sequences = [*rows.parts, *(() if flags is None else flags.parts)]
    last, totals = ops.scan(turn, start.parts, sequences, rows.sizes[0])
    return TracedArray(*last), TracedArray(*totals)


def accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None) -> TracedArray:
    x = traced(array)
    x = cast(x, _by_numpy(ufunc.accumulate, x, axis=axis, dtype=dtype))
    axis = as_axis(axis or 0, x.ndim)
    if (by := ops.LOG_SUM if ufunc is np.logaddexp else _monoid(ufunc, x)) is not None:
        return x.each(lambda part: ops.cumulate(part, by, axis))
    if x.sizes[axis] == 0:
        return x
    rows = _in_front(x, axis)
    totals = np.concatenate([rows[:1], _scanned(ufunc, rows[0], rows[1:])[1]])
    return traced(totals).each(lambda part: ops.move_axis(part, 0, axis))


def outer(ufunc: np.ufunc, a: Any, b: Any, **options: Any) -> Any:
    a, b = traced(a), traced(b).each(lambda part: part)
    return ufunc(a.each(lambda part: ops.reshape(part, part.shape + (1,) * b.ndim)), b, **options)


def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None) -> None:
    if not isinstance(a, TracedArray):
        raise untraceable(
            f"np.{ufunc.__name__}.at writes into a plain array",
            "make the array with like=x, as in np.zeros(3, like=x).",
        )
    negates = ufunc is np.subtract and a.dtype != bool
    by = ops.SUM if negates else _monoid(ufunc, a)
    if by is None or not np.can_cast(common_dtype(a, b), a.dtype, "same_kind"):
        raise untraceable(
            f"np.{ufunc.__name__}.at cannot be traced for these operands",
            "use add, subtract, multiply, minimum or maximum, with operands of one dtype.",
        )
    updates = traced(b, a.dtype)
    a.overwrite(put(a, indices, -updates if negates else updates, by))


METHODS.update(reduce=reduce, accumulate=accumulate, outer=outer, at=at)
