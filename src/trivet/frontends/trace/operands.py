"""Turns what NumPy's functions take into what ops do: traced arrays, dtypes, sizes and axes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from trivet import ops
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.places import invalid, untraceable
from trivet.frontends.trace.trees import NUMBERS
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.dtypes import Array, DType
from trivet.ir.graph import Value
from trivet.ir.indices import Shape
from trivet.ir.sizes import LARGEST

Capture = Callable[[Array], Value]
"""Gives the value for a real array that a function reads from its surroundings."""
_capture: ContextVar[Capture] = ContextVar("capture")
_PYTHON_TYPES = {"i": int, "f": float, "c": complex}


@contextmanager
def capturing(capture: Capture) -> Iterator[None]:
    token = _capture.set(capture)
    try:
        yield
    finally:
        _capture.reset(token)


def has_traced(item: Any) -> bool:
    return isinstance(item, TracedArray) or (
        isinstance(item, list | tuple) and any(map(has_traced, item))
    )


def traced(item: Any, dtype: Any = None) -> TracedArray:
    """Anything that `np.asarray` takes, or a nest of lists with traced arrays in it."""
    if isinstance(item, TracedArray):
        return (
            item if dtype is None or (item.dtype == dtype and not item.weak) else cast(item, dtype)
        )
    if has_traced(item):
        return traced(np.stack([_strong(traced(row)) for row in item]), dtype)
    if isinstance(item, np.ma.MaskedArray | np.matrix):
        raise untraceable(f"a {type(item).__name__} meets a traced array", "use a plain array.")
    try:
        array = np.asarray(item, dtype)
    except (OverflowError, TypeError, ValueError) as error:
        raise invalid(str(error).rstrip(".")) from None
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    part_type(array.dtype)
    parts = (array.real, array.imag) if array.dtype.kind == "c" else (array,)
    return TracedArray(*map(_capture.get(), parts), weak=dtype is None and type(item) in NUMBERS)


def _strong(x: TracedArray) -> TracedArray:
    return TracedArray(*x.parts)


def writable(item: Any) -> TracedArray:
    """The array that a function such as `np.put` changes."""
    if not isinstance(item, TracedArray):
        raise untraceable(
            "a plain array is changed by traced data",
            "make the array with like=x, as in np.zeros(3, like=x).",
        )
    return item


def part_type(dtype: Any) -> DType:
    """Our type for a real dtype, or for each part of a complex one."""
    dtype = np.dtype(dtype)
    try:
        found = dtypes.from_numpy(dtype)
    except KeyError:
        raise untraceable(
            f"an array of {dtype} cannot be traced",
            "use bools, integers, floats or complex numbers.",
        ) from None
    return next((part for part, whole in dtypes.COMPLEX.items() if whole is found), found)


def cast(x: TracedArray, dtype: Any) -> TracedArray:
    """A new array, as `astype` gives."""
    part, parts = part_type(dtype), x.parts
    if part is dtypes.boolean and x.is_complex:
        return TracedArray(ops.bit_or(*(ops.convert(y, part) for y in parts)))
    if np.dtype(dtype).kind != "c":
        return TracedArray(ops.convert(parts[0], part))
    real, *rest = (ops.convert(y, part) for y in parts)
    return TracedArray(real, *rest or [ops.full(real.shape, 0, part)])


def kind_of(item: Any) -> Any:
    """An operand's dtype, or its Python type if it is weak."""
    if type(item) in NUMBERS:
        return np.dtype(bool) if type(item) is bool else type(item)
    x = item if isinstance(item, TracedArray | np.ndarray | np.generic) else traced(item)
    weak = isinstance(x, TracedArray) and x.weak
    return _PYTHON_TYPES.get(x.dtype.kind, x.dtype) if weak else x.dtype


def common_dtype(*items: Any) -> np.dtype[Any]:
    kinds = map(kind_of, items)
    try:
        return np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds))
    except TypeError as error:
        raise invalid(str(error).rstrip(".")) from None


def promoted(*items: Any) -> list[TracedArray]:
    dtype = common_dtype(*items)
    return [traced(item, dtype) for item in items]


def common_shape(*arrays: TracedArray) -> Shape:
    shapes = [x.sizes for x in arrays]
    for axis in range(1, max(map(len, shapes)) + 1):
        sizes = {shape[-axis] for shape in shapes if len(shape) >= axis}
        if len({size for size in sizes if isinstance(size, int)} - {1}) > 1:
            raise invalid(f"shapes {' and '.join(map(str, shapes))} cannot be broadcast together")
    return ops.common_shape(*shapes)


def spread_to(x: TracedArray, shape: Sequence[Dim]) -> TracedArray:
    """Broadcasts one way."""
    pairs = zip(reversed(x.sizes), reversed(shape), strict=False)
    fixed = ((a, b) for a, b in pairs if isinstance(a, int) and isinstance(b, int))
    if x.ndim > len(shape) or any(a not in (1, b) for a, b in fixed):
        raise invalid(f"an array of shape {x.sizes} cannot be broadcast to {tuple(shape)}")
    return x if x.sizes == tuple(shape) else x.each(lambda y: ops.broadcast_to(y, shape))


def as_integer(item: Any) -> Value:
    """One integer, as an i64. It is a constant if it follows from shapes."""
    if not isinstance(item, TracedArray):
        return ops.constant(max(-LARGEST, min(as_int(item), LARGEST)), dtypes.i64)
    if item.dtype.kind not in "iu" or item.ndim:
        raise invalid(f"{item!r} is used where one integer is needed")
    return ops.convert(item.value, dtypes.i64)


def as_positions(item: Any) -> Value:
    """Integers as i64. An unsigned one that is too large must not wrap round to a valid one."""
    x = traced(item)
    if x.dtype.kind not in "biu" and (0 not in x.sizes or not isinstance(item, list | tuple)):
        raise invalid(f"positions must be integers, not {x.dtype}")
    wide = x.part_type is dtypes.u64
    return ops.convert(ops.minimum(x.value, dtypes.i64.highest) if wide else x.value, dtypes.i64)


def as_int(item: Any) -> int:
    """One integer that must be known now."""
    try:
        return operator.index(item)
    except TypeError:
        raise invalid(f"{item!r} is used where one integer is needed") from None


def size_of(value: Value, high: Dim = LARGEST) -> Dim:
    """An integer as a size. Equal values give one symbol, so the arrays that they size can meet."""
    return current().remembered((value, high), lambda: ops.bind(value, 0, high))


def as_size(item: Any) -> Dim:
    return size_of(as_integer(item))


def listed(items: Any) -> list[Any]:
    """A sequence's items, or one item alone."""
    return list(items) if is_many(items) else [items]


def is_many(items: Any) -> bool:
    return isinstance(items, list | tuple | range) or getattr(items, "ndim", 0) > 0


def as_shape(shape: Any) -> Shape:
    return tuple(map(as_size, listed(shape)))


def as_axis(axis: Any, rank: int) -> int:
    return ops.check_axis(as_int(axis), rank)


def as_axes(axes: Any, rank: int) -> list[int]:
    """None is all of them."""
    found = list(range(rank)) if axes is None else [as_axis(axis, rank) for axis in listed(axes)]
    if len(set(found)) < len(found):
        raise invalid(f"an axis is repeated in {axes}")
    return found


def smaller(a: Dim, b: Dim) -> Dim:
    """The lesser of two sizes, which is usually `a`. Free axes then stay simple, behind a guard."""
    usual = current().decide(a, b, usually=True)
    return dims.minimum(a, b) if usual is None else a if usual else b
