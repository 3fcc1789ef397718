"""Ops that move elements without changing them. In a kernel they are index arithmetic."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from trivet.ir import dims, dtypes, indices
from trivet.ir.builder import current, emit
from trivet.ir.constants import constant
from trivet.ir.dims import Dim
from trivet.ir.dtypes import Array, DType
from trivet.ir.graph import InvalidNode, Node, Role, TensorType, Value
from trivet.ir.indices import Index, Shape
from trivet.kir.nodes import Expr
from trivet.ops.contract import Lowered, Site, check_axis, check_dtype, check_shape, replaced


class View(Lowered):
    role = Role.VIEW
    folds = True

    def evaluate_dims(self, *operands: Any, **attributes: Any) -> Array | None:
        return np.asarray(self.evaluate(*operands, **attributes), object)


class Reindex(View):
    """A view of one operand, whose every element is found by index arithmetic alone."""

    def source(self, node: Node, index: Index) -> Index:
        """Where the result's element at `index` lies in the operand."""
        raise NotImplementedError

    def lower(self, site: Site, node: Node, index: Index) -> Expr:
        return site.read(node.inputs[0], self.source(node, index))


class Permutation(Reindex):
    """A view that keeps each element exactly once, so a producer can store through it."""

    def destination(self, node: Node, index: Index) -> Index:
        """Where the operand's element at `index` lies in the result."""
        raise NotImplementedError


class Reshape(Permutation):
    def __call__(self, x: Value, shape: Sequence[Dim]) -> Value:
        return x if tuple(shape) == x.shape else emit(self, x, shape=tuple(shape))

    def infer(self, x: TensorType, *, shape: Shape) -> TensorType:
        before, after = list(x.shape), list(shape)
        for size in x.shape:  # what is left says more, in a message and as a guard
            if size in after and not isinstance(size, int) and dims.at_most(1, size):
                before.remove(size)
                after.remove(size)
        current().require(dims.product(before), "==", dims.product(after), "the element count")
        return TensorType(x.dtype, shape)

    def evaluate(self, x: Array, *, shape: tuple[int, ...]) -> Array:
        return x.reshape(shape)

    def source(self, node: Node, index: Index) -> Index:
        return indices.reshaped(index, node.output.shape, node.inputs[0].shape)

    def destination(self, node: Node, index: Index) -> Index:
        return indices.reshaped(index, node.inputs[0].shape, node.output.shape)


class Transpose(Permutation):
    """Axis `i` of the result is axis `order[i]` of the operand."""

    def __call__(self, x: Value, order: Sequence[int]) -> Value:
        return x if list(order) == list(range(x.rank)) else emit(self, x, order=tuple(order))

    def infer(self, x: TensorType, *, order: tuple[int, ...]) -> TensorType:
        if sorted(order) != list(range(x.rank)):
            raise InvalidNode(f"{list(order)} is not an order of {x.rank} axes")
        return TensorType(x.dtype, tuple(x.shape[axis] for axis in order))

    def evaluate(self, x: Array, *, order: tuple[int, ...]) -> Array:
        return x.transpose(order)

    def source(self, node: Node, index: Index) -> Index:
        return tuple(index[axis] for axis in inverse(node["order"]))

    def destination(self, node: Node, index: Index) -> Index:
        return tuple(index[axis] for axis in node["order"])


class Broadcast(Reindex):
    """Axis `i` of the operand is axis `axes[i]` of the result, which repeats along the others."""

    expands = True

    def __call__(self, x: Value, shape: Sequence[Dim], axes: Sequence[int]) -> Value:
        if len(shape) == x.rank and list(axes) == list(range(x.rank)):
            check_shape(x.shape, tuple(shape), "an operand")
            return x
        return emit(self, x, shape=tuple(shape), axes=tuple(axes))

    def infer(self, x: TensorType, *, shape: Shape, axes: tuple[int, ...]) -> TensorType:
        check_shape(x.shape, tuple(shape[axis] for axis in axes), "an operand")
        return TensorType(x.dtype, shape)

    def evaluate(self, x: Array, *, shape: tuple[int, ...], axes: tuple[int, ...]) -> Array:
        spread = [size if axis in axes else 1 for axis, size in enumerate(shape)]
        return np.broadcast_to(x.transpose(np.argsort(axes).tolist()).reshape(spread), shape)

    def source(self, node: Node, index: Index) -> Index:
        return tuple(index[axis] for axis in node["axes"])


class Stretch(Reindex):
    """Repeats along each axis that turns out to be 1 at run time. The others are as in `shape`."""

    def __call__(self, x: Value, shape: Sequence[Dim]) -> Value:
        return x if tuple(shape) == x.shape else emit(self, x, shape=tuple(shape))

    def infer(self, x: TensorType, *, shape: Shape) -> TensorType:
        for axis, (size, wanted) in enumerate(zip(x.shape, shape, strict=True)):
            if size != wanted:
                expected = 1 + (wanted - 1) * dims.is_nonzero(size - 1)
                current().require(size, "==", expected, f"axis {axis} of an operand")
        return TensorType(x.dtype, shape)

    def evaluate(self, x: Array, *, shape: tuple[int, ...]) -> Array:
        return np.broadcast_to(x, shape)

    def source(self, node: Node, index: Index) -> Index:
        axes = zip(index, node.inputs[0].shape, node["shape"], strict=True)
        return tuple(
            i if size == wanted else i * dims.is_nonzero(size - 1) for i, size, wanted in axes
        )


class Slice(Reindex):
    """Along each axis, `shape` elements from `starts` on. A negative step goes backwards.

    Whoever builds one sees to it that the elements exist. `narrow` does.
    """

    def __call__(
        self, x: Value, starts: Sequence[Dim], shape: Sequence[Dim], steps: Sequence[int]
    ) -> Value:
        if tuple(shape) == x.shape and set(starts) <= {0} and set(steps) <= {1}:
            return x
        return emit(self, x, starts=tuple(starts), shape=tuple(shape), steps=tuple(steps))

    def infer(self, x: TensorType, *, starts: Index, shape: Shape, steps: Index) -> TensorType:
        if not len(starts) == len(shape) == len(steps) == x.rank or 0 in steps:
            raise InvalidNode("a slice needs a start, a size and a nonzero step for each axis")
        return TensorType(x.dtype, shape)

    def evaluate(
        self, x: Array, *, starts: Sequence[int], shape: Sequence[int], steps: Sequence[int]
    ) -> Array:
        cuts = zip(starts, steps, strict=True)
        tail = np.asarray(x[tuple(builtins.slice(at, None, step) for at, step in cuts)], x.dtype)
        return np.asarray(tail[tuple(map(builtins.slice, shape))], x.dtype)

    def source(self, node: Node, index: Index) -> Index:
        cuts = zip(node["starts"], node["steps"], index, strict=True)
        return tuple(start + step * position for start, step, position in cuts)


class Pad(View):
    """Adds `before` and `after` copies of a scalar along each axis. Neither is negative."""

    def __call__(
        self, x: Value, before: Sequence[Dim], after: Sequence[Dim], fill: Value | float = 0
    ) -> Value:
        if {*before, *after} <= {0}:
            return x
        fill = fill if isinstance(fill, Value) else constant(fill, x.dtype)
        return emit(self, x, fill, before=tuple(before), after=tuple(after))

    def infer(self, x: TensorType, fill: TensorType, *, before: Shape, after: Shape) -> TensorType:
        check_shape(fill.shape, (), "the fill value")
        if not len(before) == len(after) == x.rank:
            raise InvalidNode(f"padding must be given for each of {x.rank} axes")
        for amount in (*before, *after):
            current().require(0, "<=", amount, "the padding")
        shape = tuple(map(dims.total, zip(before, x.shape, after, strict=True)))
        return TensorType(check_dtype(self, dtypes.ANY, x, fill), shape)

    def evaluate(
        self, x: Array, fill: Array, *, before: Sequence[int], after: Sequence[int]
    ) -> Array:
        padded = np.full(np.sum([before, x.shape, after], axis=0), fill, x.dtype)
        padded[tuple(builtins.slice(b, b + n) for b, n in zip(before, x.shape, strict=True))] = x
        return padded

    def lower(self, site: Site, node: Node, index: Index) -> Expr:
        x, fill = node.inputs
        inner = tuple(i - before for i, before in zip(index, node["before"], strict=True))
        margins = [i for i, before in zip(inner, node["before"], strict=True) if before != 0]
        ends = zip(inner, x.shape, node["after"], strict=True)
        margins += [size - 1 - i for i, size, after in ends if after != 0]
        return site.where(
            margins, x.dtype, lambda: site.read(x, inner), lambda: site.read(fill, ())
        )


class Concat(View):
    WIDEST = 64
    """More parts are joined in stages, as LLVM's time grows faster than a kernel's operands."""

    def __call__(self, parts: Sequence[Value], axis: int) -> Value:
        axis = check_axis(axis, parts[0].rank)
        self.infer(*(part.type for part in parts), axis=axis)
        parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
        while len(parts) > (most := self.WIDEST):
            parts = [self(parts[i : i + most], axis) for i in range(0, len(parts), most)]
        return parts[0] if len(parts) == 1 else emit(self, *parts, axis=axis)

    def infer(self, *parts: TensorType, axis: int) -> TensorType:
        first = parts[0].shape
        for part in parts[1:]:
            if part.rank != len(first):
                raise InvalidNode(f"a part has {part.rank} axes, but must have {len(first)}")
            check_shape(part.shape, replaced(first, axis, part.shape[axis]), "a part")
        length = dims.total(part.shape[axis] for part in parts)
        return TensorType(check_dtype(self, dtypes.ANY, *parts), replaced(first, axis, length))

    def evaluate(self, *parts: Array, axis: int) -> Array:
        return np.concatenate(parts, axis)

    def lower(self, site: Site, node: Node, index: Index) -> Expr:
        axis = node["axis"]

        def among(parts: Sequence[Value], position: Dim) -> Expr:
            if len(parts) == 1:
                return site.read(parts[0], replaced(index, axis, position))
            first, second = parts[: len(parts) // 2], parts[len(parts) // 2 :]
            length = dims.total(part.shape[axis] for part in first)
            return site.where(
                [length - 1 - position],
                node.output.dtype,
                lambda: among(first, position),
                lambda: among(second, position - length),
            )

        return among(node.inputs, index[axis])


class Iota(View):
    """0, 1, 2 and so on, as i64."""

    def __call__(self, length: Dim) -> Value:
        return emit(self, length=length)

    def infer(self, *, length: Dim) -> TensorType:
        return TensorType(dtypes.i64, (length,))

    def evaluate(self, *, length: int) -> Array:
        return np.arange(length, dtype=np.int64)

    def lower(self, site: Site, node: Node, index: Index) -> Expr:
        return site.number(index[0])


reshape = Reshape("reshape")
transpose = Transpose("transpose")
broadcast = Broadcast("broadcast")
stretch = Stretch("stretch")
slice = Slice("slice")
pad = Pad("pad")
concat = Concat("concat")
iota = Iota("iota")


def locate(value: Value, index: Index) -> tuple[Value, Dim]:
    """The same as `beneath`, with the element's position in row-major order."""
    source, index = beneath(value, index)
    return source, indices.flatten(index, source.shape)


def inverse(order: Sequence[int]) -> tuple[int, ...]:
    """The order that undoes a transpose."""
    return tuple(order.index(axis) for axis in range(len(order)))


def beneath(value: Value, index: Index) -> tuple[Value, Index]:
    """The value that a chain of views is of, and the element of it that they show at `index`."""
    while (node := value.node) is not None and isinstance(node.op, Reindex):
        value, index = node.inputs[0], node.op.source(node, index)
    return value, index


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = list(range(x.rank))
    order.insert(check_axis(destination, x.rank), order.pop(check_axis(source, x.rank)))
    return transpose(x, order)


def narrow(x: Value, axis: int, start: Dim, length: Dim) -> Value:
    """`length` elements along one axis, from `start` on."""
    current().require(0, "<=", start, "the first index")
    current().require(start + length, "<=", x.shape[axis], "the end of the slice")
    starts = replaced((0,) * x.rank, axis, start)
    return slice(x, starts, replaced(x.shape, axis, length), (1,) * x.rank)


def full(shape: Sequence[Dim], fill: float, dtype: DType) -> Value:
    return broadcast(constant(fill, dtype), shape, ())
