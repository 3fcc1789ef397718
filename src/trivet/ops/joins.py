"""Views of several operands. In a kernel they are a choice by the index."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from trivet import ops
from trivet.ir import dims, dtypes
from trivet.ir.builder import current, emit
from trivet.ir.constants import constant
from trivet.ir.dims import Dim
from trivet.ir.dtypes import Array
from trivet.ir.graph import InvalidNode, Node, NoRule, Tangents, TensorType, Value
from trivet.ir.indices import Index, Shape
from trivet.kir.nodes import Expr
from trivet.ops import views
from trivet.ops.contract import Site, check_axis, check_dtype, check_shape, replaced
from trivet.ops.views import View, all_mapped, full, or_zeros, reshape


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
        padded[tuple(slice(b, b + n) for b, n in zip(before, x.shape, strict=True))] = x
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

    def tangent(self, node: Node, tangents: Tangents) -> Value:
        x, fill = map(or_zeros, tangents, node.inputs)
        return self(x, node["before"], node["after"], fill)

    def cotangents(self, node: Node, cotangent: Value, linear: Sequence[bool]) -> Tangents:
        shape, before = node.inputs[0].shape, node["before"]
        inner = views.slice(cotangent, before, shape, [1] * len(shape))
        if not linear[1]:
            return inner, None
        border = self(full(shape, False, dtypes.boolean), before, node["after"], True)
        return inner, ops.reduce(ops.select(border, cotangent, 0), ops.SUM, range(len(shape)))

    def batched(self, node: Node, mapped: Sequence[bool], size: Dim) -> Value:
        if mapped[1]:
            raise NoRule
        x, fill = node.inputs
        return self(x, (0, *node["before"]), (0, *node["after"]), fill)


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

    def tangent(self, node: Node, tangents: Tangents) -> Value:
        return self(list(map(or_zeros, tangents, node.inputs)), node["axis"])

    def cotangents(self, node: Node, cotangent: Value, linear: Sequence[bool]) -> Tangents:
        axis, rank = node["axis"], cotangent.rank
        starts = itertools.accumulate((part.shape[axis] for part in node.inputs), initial=0)
        return [
            views.slice(cotangent, replaced((0,) * rank, axis, start), part.shape, [1] * rank)
            for part, start in zip(node.inputs, starts, strict=False)
        ]

    def batched(self, node: Node, mapped: Sequence[bool], size: Dim) -> Value:
        return self(all_mapped(node.inputs, mapped, size), node["axis"] + 1)


pad = Pad("pad")
concat = Concat("concat")


def resized(x: Value, shape: Sequence[Dim]) -> Value:
    """Cut at the end of each axis, or padded there with zeros."""
    lacking = [dims.maximum(wanted - size, 0) for size, wanted in zip(x.shape, shape, strict=True)]
    return views.cut(pad(x, [0] * x.rank, lacking), shape)


def spread(x: Value, starts: Sequence[Dim], shape: Shape, steps: Sequence[int]) -> Value:
    """Zeros of a shape, with `x` where a slice of these starts and steps would take it from."""
    if 0 in x.shape:
        return full(shape, 0, x.dtype)
    if min(steps, default=1) < 0:
        x = views.flip(x, [axis for axis, step in enumerate(steps) if step < 0])
    cuts = list(zip(starts, x.shape, steps, strict=True))
    firsts = [start + (count - 1) * min(step, 0) for start, count, step in cuts]
    spans = [dims.maximum((count - 1) * abs(step) + 1, 0) for _, count, step in cuts]
    for axis, (_, count, step) in enumerate(cuts):
        if abs(step) > 1 and count != 1:
            gaps = replaced((0,) * x.rank, axis, 0, abs(step) - 1)
            wide = pad(reshape(x, replaced(x.shape, axis, count, 1)), [0] * len(gaps), gaps)
            wide = reshape(wide, replaced(x.shape, axis, count * abs(step)))
            x = views.cut(wide, replaced(x.shape, axis, spans[axis]))
    # An empty slice may start anywhere.
    before = [dims.maximum(dims.minimum(f, n), 0) for f, n in zip(firsts, shape, strict=True)]
    after = [n - first - span for n, first, span in zip(shape, before, spans, strict=True)]
    return pad(x, before, after)
