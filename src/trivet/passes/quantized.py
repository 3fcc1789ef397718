"""Turns products of dequantized tensors into exact sums of integers, which are scaled once."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trivet import ops
from trivet.ir import dims, dtypes, indices
from trivet.ir.builder import emit
from trivet.ir.graph import Contract, Graph, Node, Value
from trivet.ops.contractions import LARGEST_FACTOR, integer_dot
from trivet.ops.convolutions import integer_conv
from trivet.ops.quantized import dequantize, fits_a_byte
from trivet.ops.views import Reindex
from trivet.passes.algebra import again
from trivet.passes.patterns import Capture, Number, Op, uniform
from trivet.passes.rewriter import Rules, decompose, rewrite

RULES = Rules()
_EXACT: dict[Contract, Contract] = {ops.dot: integer_dot, ops.conv: integer_conv}


def recover(graph: Graph) -> Graph:
    """A graph with no `dequantize` left. Weights that no integer product took are folded."""
    if not any(node.op is dequantize for node in graph.walk()):
        return graph
    return decompose(rewrite(graph, RULES), lambda node: node.op is dequantize)


@dataclass(frozen=True)
class _Quantized:
    """A dequantized tensor, seen through views and through padding with zeros."""

    source: Node
    views: tuple[Node, ...]
    """The last comes first."""

    @classmethod
    def behind(cls, value: Value) -> _Quantized | None:
        views = []
        while (node := value.node) and (isinstance(node.op, Reindex) or _pads_with_zeros(node)):
            views.append(node)
            value = node.inputs[0]
        return cls(node, tuple(views)) if node and node.op is dequantize else None

    @property
    def integers(self) -> Value:
        return self.source.inputs[0]

    def steps(self) -> Value:
        """The elements before they are scaled."""
        x, _, zero = self.source.inputs
        return self.seen(dequantize.steps(x, zero, self.source["axis"]))

    def seen(self, x: Value) -> Value:
        """Another tensor through the same views."""
        for view in reversed(self.views):
            fill = [ops.constant(0, x.dtype)] if view.op is ops.pad else []
            x = again(view, [x, *fill])
        return x

    def scale(self) -> Value | None:
        """One scale for all, or one for each place on the last axis, or else None."""
        scale, shape = self.source.inputs[1], (*self.views, self.source)[0].output.shape
        if not scale.rank:
            return scale
        if not shape or not isinstance(count := shape[-1], int):
            return None
        column = dims.Symbol("column", 0, max(count - 1, 0))
        index: indices.Index = (*indices.coordinates(shape[:-1]), column)
        for view in self.views:
            if isinstance(view.op, Reindex):
                index = view.op.source(view, index)
            else:
                index = tuple(i - n for i, n in zip(index, view["before"], strict=True))
        channel = index[self.source["axis"]]
        if channel == column and scale.shape == (count,):
            return scale
        if dims.symbols(channel) - {column}:
            return None
        places = np.array([dims.substitute(channel, {column: n}) for n in range(count)], np.int64)
        # A column of padding has a sum of 0, whichever scale it gets.
        last = int(dims.bounds(scale.shape[0])[1]) - 1
        return ops.take(scale, ops.constant(places.clip(0, last)), 0)


def _pads_with_zeros(node: Node) -> bool:
    fill = uniform(node.inputs[1]) if node.op is ops.pad else None
    return fill is not None and bool(fill == 0)


@RULES.on(ops.dot)
@RULES.on(ops.conv)
def integer_product(node: Node) -> Value | None:
    left, right = map(_Quantized.behind, node.inputs)
    if not left or not right or not all(fits_a_byte(x.integers.dtype) for x in (left, right)):
        return None
    left_scale, right_scale = left.source.inputs[1], right.scale()
    if left_scale.rank or right_scale is None:
        return None
    steps = left.steps(), right.steps()
    if _reach(node, steps[1]) > dtypes.i32.highest:
        return None
    sums = emit(_EXACT[node.op], *steps, **node.attributes)
    return dequantize(sums, left_scale * right_scale, ops.constant(0, dtypes.i32), sums.rank - 1)


@RULES.on(ops.add, Op(ops.add, Capture("product", Op(dequantize)), Capture("addend")))
def integer_bias(node: Node, product: Value, addend: Value) -> Value | None:
    """A constant bias that counts in the same steps as the sums joins them, if it has room."""
    assert product.node is not None
    (sums, scale, zero), bias = product.node.inputs, _Quantized.behind(addend)
    if not bias or sums.node is None or sums.node.op not in _EXACT.values():
        return None
    (integers, _, offset), own = bias.source.inputs, bias.scale()
    if integers.dtype is not dtypes.i32 or integers.array is None or not _same(offset, zero):
        return None
    if own is None or not _same(own, scale) or not _same(zero, ops.constant(0)):
        return None
    largest = int(abs(integers.array.astype(np.int64)).max(initial=0))
    if largest + _reach(sums.node, sums.node.inputs[1]) > dtypes.i32.highest:
        return None
    return again(product.node, [sums + bias.steps(), scale, zero])


@RULES.on(ops.divide, Op(ops.divide, Capture("x"), Number("step")))
def rescaled_sums(node: Node, x: Value, step: float) -> Value | None:
    """Sums that are quantized again are rounded once, as in a QLinear operator."""
    product = _Quantized.behind(x)
    if not product or product.integers.dtype is not dtypes.i32 or not step > 0:
        return None
    sums, scale, zero = product.source.inputs
    ratio = scale / step
    if sums.node is None or ratio.array is None:
        return None
    ordinary = (abs(ratio.array) > 2.0**-64) & (abs(ratio.array) < 2.0**64)
    return product.seen(again(product.source, [sums, ratio, zero])) if ordinary.all() else None


def _same(a: Value, b: Value) -> bool:
    return a.array is not None and b.array is not None and bool((a.array == b.array).all())


def _reach(node: Node, weights: Value) -> int:
    """How far from 0 a contraction's sums can lie. A free depth counts as its least."""
    assert isinstance(node.op, ops.Contraction)
    product = node.op.product(node)
    if weights.array is None or not weights.array.size:
        return int(dims.bounds(dims.product(product.depth))[0]) * LARGEST_FACTOR**2
    columns = abs(product.matrices(weights.array)).sum(axis=1, dtype=np.int64)
    return int(columns.max()) * LARGEST_FACTOR
