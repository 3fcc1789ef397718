"""Operators that read, write or mark elements by their positions."""

from __future__ import annotations

from collections.abc import Sequence

from trivet import ops
from trivet.errors import UnsupportedError
from trivet.frontends.onnx.operands import extent, extents
from trivet.frontends.onnx.operators.control import tensor
from trivet.frontends.onnx.registry import Takes, operator
from trivet.frontends.onnx.values import Item, Strings, carried, either
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.graph import InvalidNode, Value
from trivet.ir.indices import Shape
from trivet.ops.contract import check_dtype, check_shape, replaced

_JOINS = {"add": ops.SUM, "mul": ops.PRODUCT, "max": ops.MAX, "min": ops.MIN}
_ON_BOOL = {ops.SUM: ops.MAX, ops.PRODUCT: ops.MIN}


def positions_along(shape: Shape, axis: int) -> Value:
    """Each element's own position along one axis."""
    return ops.broadcast(ops.iota(shape[axis]), shape, [axis])


@operator("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return ops.gather(x, [indices], _all_but(x, indices, axis))


@operator("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    if not 0 <= batch_dims < min(x.rank, indices.rank):
        raise InvalidNode(f"batch_dims is {batch_dims}, for {x.type} and indices {indices.type}")
    check_shape(indices.shape[:batch_dims], x.shape[:batch_dims], "the indices")
    columns, outer = _columns(indices, x.rank - batch_dims), indices.rank - 1
    if not columns:
        shape = (*indices.shape[:-1], *x.shape[batch_dims:])
        return ops.broadcast(x, shape, [*range(batch_dims), *range(outer, len(shape))])
    shape = (*indices.shape[:-1], *x.shape[batch_dims + len(columns) :])
    return ops.gather(
        x,
        [ops.broadcast(column, shape, range(outer)) for column in columns],
        [*range(batch_dims), *[None] * len(columns), *range(outer, len(shape))],
    )


@operator("ScatterElements", "Scatter", takes=Takes.ITEMS)
def scatter_elements(
    data: Item, indices: Item, updates: Item, *, axis: int = 0, reduction: str = "none"
) -> Item:
    positions = tensor(indices)
    check_shape(tensor(updates).shape, positions.shape, "the updates")
    return _scatter(data, updates, [positions], _all_but(tensor(data), positions, axis), reduction)


@operator("ScatterND", takes=Takes.ITEMS)
def scatter_nd(data: Item, indices: Item, updates: Item, *, reduction: str = "none") -> Item:
    x, tuples = tensor(data), tensor(indices)
    columns = _columns(tuples, x.rank)
    outer, inner = tuples.shape[:-1], x.shape[len(columns) :]
    check_shape(tensor(updates).shape, (*outer, *inner), "the updates")
    positions = [ops.reshape(column, (*outer, *[1] * len(inner))) for column in columns]
    axes = [*[None] * len(columns), *range(len(outer), len(outer) + len(inner))]
    return _scatter(data, updates, positions, axes, reduction)


@operator("TensorScatter")
def tensor_scatter(
    cache: Value, rows: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    axis = ops.check_axis(axis, cache.rank)
    if axis == 0 or rows.rank != cache.rank or mode not in ("linear", "circular"):
        raise InvalidNode(f"{rows.type} cannot go along axis {axis} of {cache.type}, as {mode!r}")
    room, length = cache.shape[axis], rows.shape[axis]
    check_shape(rows.shape, replaced(cache.shape, axis, length), "the update")
    current().require(length, "<=", room, f"axis {axis} of the update")
    if starts is None:
        return ops.update(cache, rows, [0] * cache.rank)
    shape = replaced((rows.shape[0], *[1] * (rows.rank - 1)), axis, length)
    places = ops.broadcast(starts, shape, [0]) + positions_along(shape, axis)
    end = current().dims(room)
    if mode == "circular":
        places = ops.remainder(places, end)
    else:  # a negative start is out of range, and does not count from the end
        places = ops.select(ops.less(places, 0), places - end, places)
    return ops.scatter(cache, rows, [places], _all_but(cache, rows, axis))


@operator("Compress")
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    if axis is None:
        x, axis = ops.reshape(x, (x.type.count,)), 0
    if condition.rank != 1:
        raise InvalidNode(f"its condition is {condition.type}, but must have 1 axis")
    length = dims.minimum(condition.shape[0], x.shape[ops.check_axis(axis, x.rank)])
    return ops.take(x, ops.true_positions(ops.narrow(condition, 0, 0, length)), axis)


@operator("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    if {batch_axis, time_axis} != {0, 1} or x.rank < 2:
        raise InvalidNode("its batch axis and its time axis must be axes 0 and 1 of its input")
    time, end = positions_along(x.shape, time_axis), ops.broadcast(lengths, x.shape, [batch_axis])
    return gather_elements(x, ops.select(ops.less(time, end), end - 1 - time, time), axis=time_axis)


@operator("Tile")
def tile(x: Value, repeats: Value) -> Value:
    counts = extents(repeats, "repeats")
    if len(counts) != x.rank:
        raise InvalidNode(f"it has {len(counts)} repeats, but its input has {x.rank} axes")
    pairs = list(zip(counts, x.shape, strict=True))
    spread = ops.broadcast(x, [n for pair in pairs for n in pair], range(1, 2 * x.rank, 2))
    return ops.reshape(spread, [count * size for count, size in pairs])


@operator("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    axis = ops.check_axis(axis, indices.rank + 1)
    count = extent(ops.convert(depth, dtypes.i64), "depth")
    check_shape(values.shape, (2,), "the values")
    shape = (*indices.shape[:axis], count, *indices.shape[axis:])
    hot = ops.convert(indices, dtypes.i64)
    hot = ops.select(ops.less(hot, 0), hot + current().dims(count), hot)
    spread = ops.broadcast(hot, shape, [other for other in range(len(shape)) if other != axis])
    off, on = (ops.take(values, ops.constant(i, dtypes.i64), 0) for i in range(2))
    return ops.select(ops.equal(spread, positions_along(shape, axis)), on, off)


def _all_but(x: Value, indices: Value, axis: int) -> list[int | None]:
    """The axes of a gather or a scatter whose indices stand for one axis."""
    if indices.rank != x.rank:
        raise InvalidNode(f"its indices have {indices.rank} axes, but its data has {x.rank}")
    axis = ops.check_axis(axis, x.rank)
    return [None if other == axis else other for other in range(x.rank)]


def _columns(indices: Value, most: int) -> list[Value]:
    """Each coordinate of the indices whose last axis holds whole tuples."""
    if indices.rank == 0:
        raise InvalidNode("its indices must have at least 1 axis")
    count = current().pin(indices.shape[-1], "the length of an index")
    if count > most:
        raise InvalidNode(f"its indices have {count} coordinates, but there are {most} axes")
    return [ops.take(indices, ops.constant(i, dtypes.i64), -1) for i in range(count)]


def _scatter(
    data: Item, updates: Item, positions: Sequence[Value], axes: Sequence[int | None], how: str
) -> Item:
    x, new = tensor(data), tensor(updates)
    if how == "none":
        return carried(either(data, updates), ops.scatter(x, new, positions, axes))
    if isinstance(either(data, updates), Strings):
        raise UnsupportedError("a reduction of strings")
    if how in _JOINS:
        by = _JOINS[how]
        by = _ON_BOOL.get(by, by) if x.dtype is dtypes.boolean else by
        return ops.scatter(x, new, positions, axes, by)
    if how != "mean":
        raise InvalidNode(
            f"its reduction is {how!r}, but must be none, {', '.join(_JOINS)} or mean"
        )
    dtype = check_dtype(ops.scatter, dtypes.NUMBER, x.type, new.type)
    wide = dtypes.f64 if dtype.is_float else dtypes.i64 if dtype.is_signed else dtypes.u64
    total = ops.scatter(ops.convert(x, wide), ops.convert(new, wide), positions, axes, ops.SUM)
    once, each = (ops.full(y.shape, 1, wide) for y in (x, new))
    count = ops.scatter(once, each, positions, axes, ops.SUM)
    mean = total / count
    if dtype.is_signed:  # it rounds down, and not toward zero
        mean -= ops.convert(ops.less(ops.remainder(total, count), 0), wide)
    return ops.convert(mean, dtype)
