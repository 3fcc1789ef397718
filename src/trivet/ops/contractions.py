"""Sums of products, each seen as one batched matrix product, and the matrix product itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from trivet.ir import dims, dtypes, indices
from trivet.ir.builder import current, emit
from trivet.ir.dims import Dim
from trivet.ir.dtypes import Array, DType
from trivet.ir.graph import InvalidNode, Node, NoRule, Role, Tangents, TensorType, Value
from trivet.ir.indices import Index, Shape
from trivet.kir.nodes import Expr
from trivet.kir.semantics import NUMBER
from trivet.kir.summation import CONTRACTION_BLOCK
from trivet.ops.broadcasting import broadcast_to, common_shape
from trivet.ops.contract import Lowered, Site, check_dtype, check_shape
from trivet.ops.conversions import convert
from trivet.ops.views import all_mapped, move_axis, reshape, summed

LARGEST_FACTOR = 255
"""Of an integer contraction. f32 holds every sum of one block of such products exactly."""
assert CONTRACTION_BLOCK * LARGEST_FACTOR**2 < 2**24
SMALL_WEIGHT = 64
"""No two products of a byte and a weight of up to this size overflow i16."""


@dataclass(frozen=True)
class Window:
    """The pixels of the left operand that a row reads along one axis."""

    taps: Dim = 1
    stride: Dim = 1
    dilation: Dim = 1

    def pixel(self, row: Dim, tap: Dim) -> Dim:
        return row * self.stride + tap * self.dilation

    def span(self, rows: Dim) -> Dim:
        return self.pixel(rows - 1, self.taps - 1) + 1


@dataclass(frozen=True)
class Product:
    """`result[b, m, n] = sum over k of left[b, m, k] * right[b, k, n]`.

    `b`, `m` and `k` may each have several axes. The functions map them to the node's own axes. The
    last axis of `k` is a channel, and the others are taps along the last axes of `m`.
    """

    batch: Shape
    rows: Shape
    depth: Shape
    columns: Dim
    windows: tuple[Window, ...]
    """One for each axis of the rows."""
    source: Callable[[Index, Index, Dim], Index]
    """The left operand's element for a batch, a pixel and a channel."""
    right: Callable[[Index, Index, Dim], Index]
    result: Callable[[Index, Index, Dim], Index]
    place: Callable[[Index], tuple[Index, Index, Dim]]
    """The inverse of `result`."""
    matrices: Callable[[Array], Array]
    """The right operand as `[b, k, n]`, with one axis for each."""

    def left(self, b: Index, m: Index, k: Index) -> Index:
        taps = (*[0] * (len(m) + 1 - len(k)), *k[:-1])
        return self.source(b, tuple(map(Window.pixel, self.windows, m, taps)), k[-1])


def multiply_add(x: Expr, y: Expr, chain: Expr) -> Expr:
    return x.builder.fma(x, y, chain) if x.dtype.is_float else chain + x * y


class Contraction(Lowered):
    """Sums of products in the operands' type, or `integral` ones.

    The operands of those are whole numbers within `LARGEST_FACTOR` of 0, which whoever builds one
    sees to. Either both are held as f32, or the left is bytes and the right is i8, with no element
    further from 0 than the attribute `largest`. The result is their exact sum as a wrapping i32.
    That has no order, so a provider may use any instruction that is exact.
    """

    role = Role.CONTRACTION

    def __init__(self, name: str, *, integral: bool = False) -> None:
        super().__init__(name)
        self.integral = integral

    def product(self, node: Node) -> Product:
        raise NotImplementedError

    def factor_type(self, node: Node) -> DType:
        """A type in which a block of products can be summed."""
        return dtypes.f32 if self.integral else node.output.dtype

    def lower(self, site: Site, node: Node, index: Index) -> Expr:
        k, product, (left, right) = site.k, self.product(node), node.inputs
        b, m, n = product.place(index)
        zero = k.constant(0, self.factor_type(node), site.width)
        length = dims.product(product.depth)
        total = k.variable(k.constant(0, node.output.dtype, site.width))
        with k.loop(0, dims.ceil_div(length, CONTRACTION_BLOCK), "block") as block:
            chain, first = k.variable(zero), block * CONTRACTION_BLOCK
            with ExitStack() as loops:
                if dims.at_most(length, CONTRACTION_BLOCK):
                    depth = tuple(loops.enter_context(k.loop(0, size)) for size in product.depth)
                else:
                    steps = k.loop(first, dims.minimum(first + CONTRACTION_BLOCK, length))
                    depth = indices.unflatten(loops.enter_context(steps), product.depth)
                x = site.read(left, product.left(b, m, depth))
                y = site.read(right, product.right(b, depth, n))
                chain.value = multiply_add(x.cast(zero.dtype), y.cast(zero.dtype), chain.value)
            total.value += chain.value.cast(node.output.dtype)
        return total.value

    def tangent(self, node: Node, tangents: Tangents) -> Value | None:
        (left, right), (d_left, d_right) = node.inputs, tangents
        pairs = [(d_left, right), (left, d_right)]
        return summed([a and b and emit(self, a, b, **node.attributes) for a, b in pairs])

    def cotangents(self, node: Node, cotangent: Value, linear: Sequence[bool]) -> Tangents:
        if all(linear):
            raise NoRule
        if linear[0]:
            return self._for_left(node, cotangent), None
        return None, self._for_right(node, cotangent)

    def _for_left(self, node: Node, cotangent: Value) -> Value:
        raise NoRule

    def _for_right(self, node: Node, cotangent: Value) -> Value:
        raise NoRule

    def _emit_wide(self, left: Value, right: Value, **attributes: Any) -> Value:
        if left.dtype is not right.dtype:
            raise InvalidNode(f"the operands are {left.dtype} and {right.dtype}, not of one type")
        wide = [convert(operand, left.dtype.computed) for operand in (left, right)]
        sums = emit(self, *wide, **attributes)
        return sums if self.integral else convert(sums, left.dtype)

    def _result_type(self, left: TensorType, right: TensorType) -> DType:
        if not self.integral:
            return check_dtype(self, NUMBER, left, right)
        if left.dtype not in (dtypes.u8, dtypes.i8) or right.dtype is not dtypes.i8:
            check_dtype(self, frozenset({dtypes.f32}), left, right)
        return dtypes.i32

    def evaluate(self, left: Array, right: Array, largest: int = 0, **attributes: Any) -> Array:
        if not self.integral:
            return self._sums(left, right, **attributes)
        exact = self._sums(left.astype(np.float64), right.astype(np.float64), **attributes)
        return exact.astype(np.int64).astype(np.int32)

    def _sums(self, *operands: Any, **attributes: Any) -> Array:
        raise NotImplementedError


class Dot(Contraction):
    """`[batch..., rows..., k]` times `[batch..., k, n]`."""

    def __call__(self, left: Value, right: Value) -> Value:
        return self._emit_wide(left, right)

    def infer(self, left: TensorType, right: TensorType, *, largest: int = 0) -> TensorType:
        batch = right.rank - 2
        if not 0 <= batch < left.rank:
            raise InvalidNode(f"{left} cannot be multiplied by {right}")
        check_shape(left.shape[:batch], right.shape[:batch], "the left operand")
        current().require(left.shape[-1], "==", right.shape[-2], "the left operand's last axis")
        return TensorType(self._result_type(left, right), (*left.shape[:-1], right.shape[-1]))

    def _sums(self, left: Array, right: Array) -> Array:
        batch = right.shape[:-2]
        rows = left.reshape(*batch, int(np.prod(left.shape[len(batch) : -1])), left.shape[-1])
        return np.asarray(rows @ right).reshape(*left.shape[:-1], right.shape[-1])

    def product(self, node: Node) -> Product:
        left, right = node.inputs
        rank = right.rank - 2
        return Product(
            batch=left.shape[:rank],
            rows=left.shape[rank:-1],
            depth=right.shape[-2:-1],
            columns=right.shape[-1],
            windows=(Window(),) * (left.rank - 1 - rank),
            source=lambda b, pixel, channel: (*b, *pixel, channel),
            right=lambda b, k, n: (*b, *k, n),
            result=lambda b, m, n: (*b, *m, n),
            place=lambda index: (index[:rank], index[rank:-1], index[-1]),
            matrices=lambda array: array.reshape(-1, *array.shape[-2:]),
        )

    def batched(self, node: Node, mapped: Sequence[bool], size: Dim) -> Value:
        """Cases become rows or columns where they share the other operand."""
        (left, right), shape = node.inputs, node.output.shape
        if not mapped[1]:
            rows = emit(self, move_axis(left, 0, right.rank - 2), right, **node.attributes)
            return move_axis(rows, right.rank - 2, 0)
        if mapped[0] or shape[-1] != 1:
            return emit(self, *all_mapped(node.inputs, mapped, size), **node.attributes)
        columns = move_axis(reshape(right, right.shape[:-1]), 0, -1)
        return reshape(
            move_axis(emit(self, left, columns, **node.attributes), -1, 0), (size, *shape)
        )

    def _for_left(self, node: Node, cotangent: Value) -> Value:
        return self(cotangent, move_axis(node.inputs[1], -1, -2))

    def _for_right(self, node: Node, cotangent: Value) -> Value:
        left, (*batch, depth, columns) = node.inputs[0], node.inputs[1].shape
        rows = dims.product(left.shape[len(batch) : -1])
        turned = move_axis(reshape(left, (*batch, rows, depth)), -1, -2)
        return self(turned, reshape(cotangent, (*batch, rows, columns)))


dot = Dot("dot")
integer_dot = Dot("integer_dot", integral=True)


def matmul(left: Value, right: Value) -> Value:
    """NumPy's matmul: vectors count as one row or column, and batch axes broadcast."""
    return _matmul(dot, left, right)


def integer_matmul(left: Value, right: Value) -> Value:
    return _matmul(integer_dot, left, right)


def _matmul(dot: Dot, left: Value, right: Value) -> Value:
    if not left.rank or not right.rank:
        raise InvalidNode("a scalar cannot be an operand of a matrix product")
    if right.rank == 1:
        return reshape(dot(left, reshape(right, (*right.shape, 1))), left.shape[:-1])
    if right.rank == 2:
        return dot(left, right)
    batch = common_shape(left.shape[:-2], right.shape[:-2])
    left = broadcast_to(left, (*batch, *left.shape[-2:]))
    return dot(left, broadcast_to(right, (*batch, *right.shape[-2:])))
