"""Convolutions, as contractions whose rows are pixels."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from itertools import chain
from math import prod

import numpy as np

from trivet.ir import dims, indices
from trivet.ir.builder import current, emit
from trivet.ir.dims import Dim
from trivet.ir.dtypes import Array
from trivet.ir.graph import InvalidNode, Node, NoRule, TensorType, Value
from trivet.ir.indices import Index, Shape
from trivet.ops.contractions import Contraction, Product, Window, dot
from trivet.ops.joins import pad, resized
from trivet.ops.views import flip, move_axis, reshape, transpose
from trivet.ops.windows import under_last_taps, unfolded, window_counts, windows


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

    def batched(self, node: Node, mapped: Sequence[bool], size: Dim) -> Value:
        if mapped[1]:
            raise NoRule
        x, w = node.inputs
        images = reshape(x, (size * x.shape[1], *x.shape[2:]))
        return reshape(emit(self, images, w, **node.attributes), (size, *node.output.shape))

    def _for_left(self, node: Node, cotangent: Value) -> Value:
        (x, w), groups, dilations = node.inputs, node["groups"], node["dilations"]
        if groups == 1 and set(dilations) == {1} and max(node["strides"]) > 1:
            return resized(_by_phases(cotangent, w, node["strides"]), x.shape)
        *taps, inner, outer = w.shape
        split = reshape(flip(w, range(len(taps))), (*taps, inner, groups, outer // groups))
        turned = transpose(split, (*range(len(taps)), w.rank, w.rank - 1, w.rank - 2))
        back = reshape(turned, (*taps, outer // groups, groups * inner))
        placed = under_last_taps(cotangent, (*x.shape[:-1], outer), *_sliding(node))
        return self(placed, back, [1] * len(taps), dilations, groups)

    def _for_right(self, node: Node, cotangent: Value) -> Value:
        (x, w), groups = node.inputs, node["groups"]
        pixels, taps = dims.product(cotangent.shape[:-1]), dims.product(w.shape[:-2])
        seen = reshape(unfolded(x, *_sliding(node)), (pixels, groups, w.shape[-2], taps))
        results = move_axis(reshape(cotangent, (pixels, groups, w.shape[-1] // groups)), 1, 0)
        return reshape(move_axis(dot(transpose(seen, (1, 3, 2, 0)), results), 0, 2), w.shape)


def _by_phases(y: Value, w: Value, strides: Sequence[int]) -> Value:
    """The transpose of a strided convolution, with no products of the zeros between its results.

    Pixels with one remainder by the stride meet the same few taps, so each remainder is a channel.
    """
    (*taps, inner, outer), rank = w.shape, len(strides)
    few = list(map(dims.ceil_div, taps, strides))
    whole = resized(w, [*map(operator.mul, few, strides), inner, outer])
    split = reshape(whole, [*chain(*zip(few, strides, strict=True)), inner, outer])
    steps, phases = range(0, 2 * rank, 2), range(1, 2 * rank, 2)
    turned = transpose(flip(split, steps), [*steps, 2 * rank + 1, *phases, 2 * rank])
    back, reach = reshape(turned, [*few, outer, prod(strides) * inner]), [n - 1 for n in few]
    sums = conv(pad(y, [0, *reach, 0], [0, *reach, 0]), back, [1] * rank, [1] * rank)
    count, *pixels, _ = sums.shape
    order = chain(*((axis, axis + rank) for axis in range(1, rank + 1)))
    woven = transpose(reshape(sums, [count, *pixels, *strides, inner]), [0, *order, 2 * rank + 1])
    return reshape(woven, [count, *map(operator.mul, pixels, strides), inner])


def _sliding(node: Node) -> tuple[Shape, tuple[int, ...], tuple[int, ...]]:
    """A convolution's window, strides and dilations, along every axis of its image."""
    taps = node.inputs[1].shape[:-2]
    return (1, *taps, 1), (1, *node["strides"], 1), (1, *node["dilations"], 1)


conv = Conv("conv")
integer_conv = Conv("integer_conv", integral=True)
