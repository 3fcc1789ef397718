"""Sums of products: matrix products and convolutions, as one batched matrix product."""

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
from trivet.ir.graph import InvalidNode, Node, Role, TensorType, Value
from trivet.ir.indices import Index, Shape
from trivet.kir.nodes import Expr
from trivet.kir.semantics import NUMBER
from trivet.kir.summation import CONTRACTION_BLOCK
from trivet.ops.broadcasting import broadcast_to, common_shape
from trivet.ops.contract import Lowered, Site, check_dtype, check_shape
from trivet.ops.conversions import convert
from trivet.ops.reductions import window_counts, windows
from trivet.ops.views import reshape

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


class Conv(Contraction):
    """`[batch, spatial..., channels]` with `[taps..., channels of a group, outputs]`, unpadded."""

    def __call__(
        self, x: Value, w: Value, strides: Sequence[int], dilations: Sequence[int], groups: int = 1
    ) -> Value:
        sliding = {"strides": tuple(strides), "dilations": tuple(dilations)}
        return self._emit_wide(x, w, **sliding, groups=groups)

    def infer(
        self,
        x: TensorType,
        w: TensorType,
        *,
        strides: Shape,
        dilations: Shape,
        groups: int,
        largest: int = 0,
    ) -> TensorType:
        if x.rank != w.rank or x.rank < 2 or groups < 1:
            raise InvalidNode(f"{x} cannot be convolved with {w} in {groups} groups")
        current().require(x.shape[-1], "==", w.shape[-2] * groups, "the number of channels")
        current().require(w.shape[-1] % groups, "==", 0, "the outputs left over by the groups")
        counts = window_counts(x.shape[1:-1], w.shape[:-2], strides, dilations)
        return TensorType(self._result_type(x, w), (x.shape[0], *counts, w.shape[-1]))

    def _sums(
        self, x: Array, w: Array, *, strides: Sequence[int], dilations: Sequence[int], groups: int
    ) -> Array:
        *taps, inner, outer = w.shape
        patches = windows(x, (1, *taps, 1), (1, *strides, 1), (1, *dilations, 1))
        patches = np.moveaxis(patches.squeeze((x.ndim, -1)), x.ndim - 1, -1)
        width = outer // groups
        parts = [
            np.tensordot(
                patches[..., g * inner : (g + 1) * inner],
                w[..., g * width : (g + 1) * width],
                axes=len(taps) + 1,
            )
            for g in range(groups)
        ]
        return np.concatenate(parts, axis=-1)

    def product(self, node: Node) -> Product:
        w, groups = node.inputs[1], node["groups"]
        inner, outer = w.shape[-2], w.shape[-1] // groups

        def place(index: Index) -> tuple[Index, Index, Dim]:
            group, column = indices.unflatten(index[-1], (groups, outer))
            return (group,), index[:-1], column

        return Product(
            batch=(groups,),
            rows=node.output.shape[:-1],
            depth=w.shape[:-1],
            columns=outer,
            windows=(Window(), *map(Window, w.shape[:-2], node["strides"], node["dilations"])),
            source=lambda b, pixel, channel: (*pixel, b[0] * inner + channel),
            right=lambda b, k, n: (*k, b[0] * outer + n),
            result=lambda b, m, n: (*m, b[0] * outer + n),
            place=place,
            matrices=lambda array: array.reshape(-1, groups, outer).transpose(1, 0, 2),
        )


dot = Dot("dot")
conv = Conv("conv")
integer_dot = Dot("integer_dot", integral=True)
integer_conv = Conv("integer_conv", integral=True)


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
