"""Ops that move elements without changing them. In a kernel they are index arithmetic."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from trivet import ops
from trivet.ir import dims, dtypes, indices
from trivet.ir.builder import current, emit
from trivet.ir.constants import constant
from trivet.ir.dims import Dim
from trivet.ir.dtypes import Array, DType
from trivet.ir.graph import InvalidNode, Node, Role, Tangents, TensorType, Value
from trivet.ir.indices import Index, Shape
from trivet.kir.nodes import Expr
from trivet.ops.contract import Lowered, Site, check_axis, check_shape, replaced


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

    def tangent(self, node: Node, tangents: Tangents) -> Value:
        (result,) = current().add(
            self, [*filter(None, tangents)], node.attributes, node.output.type
        )
        return result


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

    def cotangents(self, node: Node, cotangent: Value, linear: Sequence[bool]) -> Tangents:
        return [self(cotangent, node.inputs[0].shape)]

    def batched(self, node: Node, mapped: Sequence[bool], size: Dim) -> Value:
        return self(node.inputs[0], (size, *node["shape"]))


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

    def cotangents(self, node: Node, cotangent: Value, linear: Sequence[bool]) -> Tangents:
        return [self(cotangent, inverse(node["order"]))]

    def batched(self, node: Node, mapped: Sequence[bool], size: Dim) -> Value:
        return self(node.inputs[0], (0, *(axis + 1 for axis in node["order"])))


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

    def cotangents(self, node: Node, cotangent: Value, linear: Sequence[bool]) -> Tangents:
        kept = sorted(node["axes"])
        total = ops.reduce(cotangent, ops.SUM, [n for n in range(cotangent.rank) if n not in kept])
        return [transpose(total, [kept.index(axis) for axis in node["axes"]])]

    def batched(self, node: Node, mapped: Sequence[bool], size: Dim) -> Value:
        axes = 0, *(axis + 1 for axis in node["axes"])
        return self(node.inputs[0], (size, *node["shape"]), axes)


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

    def cotangents(self, node: Node, cotangent: Value, linear: Sequence[bool]) -> Tangents:
        (x,), ones = node.inputs, (1,) * cotangent.rank
        axes = [n if x.shape[n] == size else None for n, size in enumerate(cotangent.shape)]
        positions = [
            reshape(iota(size), replaced(ones, n, size)) * current().dims(dims.is_nonzero(last))
            for n, size in enumerate(cotangent.shape)
            for last in [x.shape[n] - 1]
            if axes[n] is None
        ]
        return [ops.scatter(or_zeros(None, x), cotangent, positions, axes, ops.SUM)]

    def batched(self, node: Node, mapped: Sequence[bool], size: Dim) -> Value:
        return self(node.inputs[0], (size, *node["shape"]))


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

    def cotangents(self, node: Node, cotangent: Value, linear: Sequence[bool]) -> Tangents:
        return [ops.spread(cotangent, node["starts"], node.inputs[0].shape, node["steps"])]

    def batched(self, node: Node, mapped: Sequence[bool], size: Dim) -> Value:
        (x,), starts, steps = node.inputs, node["starts"], node["steps"]
        return self(x, (0, *starts), (size, *node["shape"]), (1, *steps))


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


def cut(x: Value, shape: Sequence[Dim]) -> Value:
    """The first elements along each axis, of which whoever calls it knows that there are enough."""
    return slice(x, [0] * x.rank, shape, [1] * x.rank)


def flip(x: Value, axes: Sequence[int]) -> Value:
    starts = [size - 1 if axis in axes and size != 0 else 0 for axis, size in enumerate(x.shape)]
    return slice(x, starts, x.shape, [-1 if axis in axes else 1 for axis in range(x.rank)])


def full(shape: Sequence[Dim], fill: float, dtype: DType) -> Value:
    return broadcast(constant(fill, dtype), shape, ())


def or_zeros(tangent: Value | None, like: Value) -> Value:
    return full(like.shape, 0, like.dtype) if tangent is None else tangent


def summed(tangents: Tangents) -> Value | None:
    terms = list(filter(None, tangents))
    return sum(terms[1:], terms[0]) if terms else None


def all_mapped(operands: Sequence[Value], mapped: Sequence[bool], size: Dim) -> list[Value]:
    """The operands, each with a first axis of cases. Those that lack it are the same in all."""
    return [
        x if has else broadcast(x, (size, *x.shape), range(1, x.rank + 1))
        for x, has in zip(operands, mapped, strict=True)
    ]
