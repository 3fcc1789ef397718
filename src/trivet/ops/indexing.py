"""Ops whose positions come from data."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trivet import ops
from trivet.ir import dims, dtypes
from trivet.ir.builder import current, emit
from trivet.ir.dims import Dim
from trivet.ir.dtypes import Array
from trivet.ir.graph import Contract, InvalidNode, Node, NoRule, Role, Tangents, TensorType, Value
from trivet.ir.indices import Index, Shape
from trivet.kir.nodes import Expr
from trivet.ops.contract import Site, check_axis, check_dtype, check_shape, replaced
from trivet.ops.control import bind
from trivet.ops.conversions import convert
from trivet.ops.elementwise import equal, exp, select
from trivet.ops.reductions import LOG_SUM, PRODUCT, SUM, Monoid, reduce
from trivet.ops.views import View, all_mapped, broadcast, full, iota, narrow, or_zeros, reshape


class IndexOutOfRange(InvalidNode):
    def __init__(self, found: int, extent: int) -> None:
        super().__init__(f"index {found} is outside an axis of {extent} elements")
        self.found, self.extent = found, extent


class Gather(View):
    """Picks elements of the first operand. The others are indices, of the result's shape.

    For each axis of the first operand, `axes` names the result's axis that it follows, or is None
    where the next operand gives the position. A negative position counts from the end.
    """

    def __call__(self, x: Value, positions: Sequence[Value], axes: Sequence[int | None]) -> Value:
        return emit(self, x, *positions, axes=tuple(axes))

    def infer(
        self, x: TensorType, *positions: TensorType, axes: tuple[int | None, ...]
    ) -> TensorType:
        check_dtype(self, dtypes.SIGNED, *positions)
        shape = positions[0].shape
        for other in positions[1:]:
            check_shape(other.shape, shape, "the indices")
        _check_axes(x, shape, len(positions), axes)
        return TensorType(x.dtype, shape)

    def evaluate(self, x: Array, *positions: Array, axes: tuple[int | None, ...]) -> Array:
        return np.asarray(x[_numpy_index(x, positions[0].shape, positions, axes)], x.dtype)

    def evaluate_dims(self, x: Array, *positions: Array, axes: Index) -> Array | None:
        known = all(isinstance(i, int) for position in positions for i in position.flat)
        return super().evaluate_dims(x, *positions, axes=axes) if known else None

    def lower(self, site: Site, node: Node, index: Index) -> Expr:
        x, *positions = node.inputs
        given = iter(positions)
        source = [
            site.position(node, site.read(next(given), index), size)
            if axis is None
            else index[axis]
            for size, axis in zip(x.shape, node["axes"], strict=True)
        ]
        return site.read(x, tuple(source))

    def tangent(self, node: Node, tangents: Tangents) -> Value:
        return self(or_zeros(tangents[0], node.inputs[0]), node.inputs[1:], node["axes"])

    def cotangents(self, node: Node, cotangent: Value, linear: Sequence[bool]) -> Tangents:
        x, *positions = node.inputs
        brief = list(map(_unrepeated, positions))
        total = scatter(or_zeros(None, x), cotangent, brief, node["axes"], SUM)
        return total, *[None] * len(positions)

    def batched(self, node: Node, mapped: Sequence[bool], size: Dim) -> Value:
        x, *positions = node.inputs
        axes = _after_cases(node["axes"])
        return self(x, all_mapped(positions, mapped[1:], size), (0, *axes) if mapped[0] else axes)


class Scatter(Contract):
    """The first operand, with each element of the second put where `gather` would take it from.

    The other operands are indices. They have the axes of the updates, but may be 1 long on any.
    Updates are applied in row-major order: each replaces the element that is there, or is joined
    to it `by` a monoid. It works in place where it can.
    """

    role = Role.OPAQUE

    def __call__(
        self,
        x: Value,
        updates: Value,
        positions: Sequence[Value],
        axes: Sequence[int | None],
        by: Monoid | None = None,
    ) -> Value:
        dtype = check_dtype(self, dtypes.ANY, x.type, updates.type)
        operands = (convert(y, dtype.computed) if by else y for y in (x, updates))
        return convert(emit(self, *operands, *positions, axes=tuple(axes), by=by), dtype)

    def infer(
        self,
        x: TensorType,
        updates: TensorType,
        *positions: TensorType,
        axes: tuple[int | None, ...],
        by: Monoid | None,
    ) -> TensorType:
        for position in positions:
            check_dtype(self, dtypes.SIGNED, position)
            if position.rank != updates.rank:
                raise InvalidNode(f"the indices are {position}, but the updates are {updates}")
            pairs = zip(position.shape, updates.shape, strict=True)
            check_shape(position.shape, tuple(1 if n == 1 else m for n, m in pairs), "the indices")
        _check_axes(x, updates.shape, len(positions), axes)
        accepts = by.accepts() if by else dtypes.ANY
        return TensorType(check_dtype(self, accepts, x, updates), x.shape)

    def evaluate(
        self,
        x: Array,
        updates: Array,
        *positions: Array,
        axes: tuple[int | None, ...],
        by: Monoid | None,
    ) -> Array:
        index = _numpy_index(x, updates.shape, positions, axes)
        places = np.broadcast_to(np.arange(x.size).reshape(x.shape)[index], updates.shape).ravel()
        if by:
            return by.scattered(x.ravel(), places, updates.ravel()).reshape(x.shape)
        places, last = np.unique(places[::-1], return_index=True)
        result = x.copy()
        result.flat[places] = updates.ravel()[::-1][last]
        return result

    def tangent(self, node: Node, tangents: Tangents) -> Value:
        (x, updates, *positions), axes, by = node.inputs, node["axes"], node["by"]
        old, new = map(or_zeros, tangents, (x, updates))
        if by in (None, SUM):
            return self(old, new, positions, axes, by)
        if by is PRODUCT:
            old *= self(full(x.shape, 1, x.dtype), updates, positions, axes, by)
            return self(old, new * (_picked(node, x) * _other_factors(node)), positions, axes, SUM)
        y, found = node.output, _picked(node, node.output)
        if by is LOG_SUM:
            return self(old * exp(x - y), new * exp(updates - found), positions, axes, SUM)
        kept, taken = equal(x, y), equal(updates, found)
        count = self(convert(kept, x.dtype), convert(taken, x.dtype), positions, axes, SUM)
        return self(select(kept, old, 0), select(taken, new, 0), positions, axes, SUM) / count

    def cotangents(self, node: Node, cotangent: Value, linear: Sequence[bool]) -> Tangents:
        (x, updates, *positions), axes = node.inputs, node["axes"]
        if node["by"] not in (None, SUM):
            raise NoRule
        old, new = cotangent, _picked(node, cotangent)
        if node["by"] is None:
            old = self(cotangent, or_zeros(None, updates), positions, axes)
        may_meet = any(size != 1 and n not in axes for n, size in enumerate(updates.shape))
        if node["by"] is None and may_meet:  # the last of those that do is all that is left
            numbers = reshape(iota(updates.type.count), updates.shape)
            last = self(full(x.shape, 0, dtypes.i64), numbers, positions, axes)
            new = select(equal(_picked(node, last), numbers), new, 0)
        return old, new, *[None] * len(positions)

    def batched(self, node: Node, mapped: Sequence[bool], size: Dim) -> Value:
        x, updates = all_mapped(node.inputs[:2], mapped[:2], size)
        pairs = zip(node.inputs[2:], mapped[2:], strict=True)
        positions = [p if has else reshape(p, (1, *p.shape)) for p, has in pairs]
        return self(x, updates, positions, (0, *_after_cases(node["axes"])), node["by"])


class Update(Contract):
    """The first operand with a block replaced by the second. It works in place where it can."""

    role = Role.OPAQUE

    def __call__(self, x: Value, block: Value, starts: Sequence[Dim]) -> Value:
        return emit(self, x, block, starts=tuple(starts))

    def infer(self, x: TensorType, block: TensorType, *, starts: Index) -> TensorType:
        if not len(starts) == block.rank == x.rank:
            raise InvalidNode(f"the block and its start must each have {x.rank} axes")
        for start, length, size in zip(starts, block.shape, x.shape, strict=True):
            current().require(0, "<=", start, "the first index")
            current().require(start + length, "<=", size, "the end of the updated block")
        return TensorType(check_dtype(self, dtypes.ANY, x, block), x.shape)

    def evaluate(self, x: Array, block: Array, *, starts: Sequence[int]) -> Array:
        result = x.copy()
        result[tuple(slice(s, s + n) for s, n in zip(starts, block.shape, strict=True))] = block
        return result

    def tangent(self, node: Node, tangents: Tangents) -> Value:
        x, block = map(or_zeros, tangents, node.inputs)
        return self(x, block, node["starts"])

    def cotangents(self, node: Node, cotangent: Value, linear: Sequence[bool]) -> Tangents:
        block, starts = node.inputs[1], node["starts"]
        inside = ops.slice(cotangent, starts, block.shape, [1] * block.rank)
        return self(cotangent, or_zeros(None, block), starts), inside

    def batched(self, node: Node, mapped: Sequence[bool], size: Dim) -> Value:
        x, block = all_mapped(node.inputs, mapped, size)
        return self(x, block, (0, *node["starts"]))


class TruePositions(Contract):
    """The positions of the true elements of a vector, of which there are exactly `count`."""

    role = Role.OPAQUE

    def __call__(self, mask: Value) -> Value:
        count = bind(reduce(convert(mask, dtypes.i64), SUM, [0]), high=mask.shape[0])
        return emit(self, mask, count=count)

    def infer(self, mask: TensorType, *, count: Dim) -> TensorType:
        check_dtype(self, dtypes.BOOL, mask)
        check_shape(mask.shape, (mask.count,), "the mask")
        return TensorType(dtypes.i64, (count,))

    def evaluate(self, mask: Array, *, count: int) -> Array:
        return np.flatnonzero(mask)


gather = Gather("gather")
scatter = Scatter("scatter")
update = Update("update")
true_positions = TruePositions("true_positions")


def take(x: Value, positions: Value, axis: int) -> Value:
    """NumPy's take: the axes of `positions` stand in place of one axis of `x`."""
    axis = check_axis(axis, x.rank)
    check_dtype(gather, dtypes.SIGNED, positions.type)
    shape = replaced(x.shape, axis, *positions.shape)
    if positions.array is not None and positions.array.size == 1:
        position = int(positions.array.item())
        size = x.shape[axis]
        if isinstance(size, int) and not dims.within(position + size, 2 * size):
            raise IndexOutOfRange(position, size)
        return reshape(narrow(x, axis, position if position >= 0 else size + position, 1), shape)
    spread = broadcast(positions, shape, range(axis, axis + positions.rank))
    return gather(x, [spread], [*range(axis), None, *range(axis + positions.rank, len(shape))])


def _picked(node: Node, x: Value) -> Value:
    """The elements of `x` at the places that a scatter writes to."""
    _, updates, *positions = node.inputs
    spread = [ops.broadcast_to(convert(p, dtypes.i64), updates.shape) for p in positions]
    return gather(x, spread, node["axes"])


def _other_factors(node: Node) -> Value:
    """For each update, the product of the others at its place. Dividing would fail at a zero."""
    (x, updates), count = node.inputs[:2], node.inputs[1].type.count
    places = reshape(_picked(node, reshape(iota(x.type.count), x.shape)), (count,))
    order = ops.argsort(places, 0)
    rows = [take(y, order, 0) for y in (places, reshape(updates, (count,)))]

    def turn(last: Sequence[Value], row: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        so_far = select(equal(last[0], row[0]), last[1], 1)
        return [row[0], so_far * row[1]], [so_far]

    first = [ops.constant(-1, dtypes.i64), ops.constant(1, x.dtype)]
    (before,), (after,) = (ops.scan(turn, first, rows, count, back)[1] for back in (False, True))
    return reshape(scatter(or_zeros(None, before), before * after, [order], [None]), updates.shape)


def _unrepeated(position: Value) -> Value:
    """With a length of 1 along the axes that it is a broadcast along."""
    made = position.made_by(broadcast)
    if made is None or list(made["axes"]) != sorted(made["axes"]):
        return position
    shape = [size if axis in made["axes"] else 1 for axis, size in enumerate(position.shape)]
    return reshape(made.inputs[0], shape)


def _after_cases(axes: Sequence[int | None]) -> tuple[int | None, ...]:
    return tuple(None if axis is None else axis + 1 for axis in axes)


def _check_axes(x: TensorType, shape: Shape, indices: int, axes: Sequence[int | None]) -> None:
    if len(axes) != x.rank or axes.count(None) != indices:
        raise InvalidNode(f"the indices do not fit the {x.rank} axes of the data")
    for size, axis in zip(x.shape, axes, strict=True):
        if axis is not None:
            current().require(shape[axis], "<=", size, f"axis {axis} of the indices")


def _numpy_index(
    x: Array, shape: Sequence[int], positions: Sequence[Array], axes: Sequence[int | None]
) -> tuple[Array, ...]:
    """The place in `x` of each element of `shape`."""
    given = (np.broadcast_to(position.astype(np.int64), shape) for position in positions)
    grid = np.indices(shape, sparse=True)
    index = tuple(next(given) if axis is None else grid[axis] for axis in axes)
    for found, extent in zip(index, x.shape, strict=True):
        wrong = found[(found < -extent) | (found >= extent)]
        if wrong.size:
            raise IndexOutOfRange(int(wrong[0]), extent)
    return index
