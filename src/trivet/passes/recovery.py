"""Composites from the forms that exporters write, and other rewrites that change rounding.

These run first, on the graph as imported, so that they cannot depend on the size of a free axis.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

from trivet import ops
from trivet.ir import indices
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import Node, Value
from trivet.ops.composites import log_total
from trivet.ops.contract import replaced
from trivet.ops.reductions import Monoid
from trivet.ops.views import Reindex
from trivet.passes.patterns import Capture, Captures, Number, Op, Pattern, uniform
from trivet.passes.rewriter import Rules

RULES = Rules()
_X = Capture("x")


@dataclass(frozen=True)
class _Reshaped(Pattern):
    """A value that fits `inner` beneath any reshapes."""

    inner: Pattern

    def matches(self, value: Value, captures: Captures) -> Iterator[Captures]:
        while node := value.made_by(ops.reshape):
            value = node.inputs[0]
        return self.inner.matches(value, captures)


@dataclass(frozen=True)
class _AlongRows(Pattern):
    """One element for each row, which fits `inner`, repeated along the last axis."""

    inner: Pattern

    def matches(self, value: Value, captures: Captures) -> Iterator[Captures]:
        if node := value.made_by(ops.broadcast):
            index, (source,) = indices.coordinates(value.shape), node.inputs
            read = indices.flatten(ops.broadcast.source(node, index), source.shape)
            if read == indices.flatten(index[:-1], value.shape[:-1]):
                yield from _Reshaped(self.inner).matches(source, captures)


def _mean(of: Pattern) -> Pattern:
    def sums_rows(node: Node) -> bool:
        return node["by"] is ops.SUM and node["axis"] == node.output.rank

    def divides_by_length(node: Node) -> bool:
        total, count = node.inputs[0].made_by(ops.reduce), uniform(node.inputs[1])
        return bool(total and count is not None and count.item() == total.inputs[0].shape[-1])

    return Op(ops.divide, Op(ops.reduce, of, where=sums_rows), where=divides_by_length)


@RULES.on(ops.power, Op(ops.power, _X, Number("exponent")))
def small_power(node: Node, x: Value, exponent: float) -> Value | None:
    if exponent not in (2, 3):
        return None
    wide = ops.convert(x, x.dtype.computed)
    return ops.convert(wide * wide if exponent == 2 else wide * wide * wide, x.dtype)


_CENTRED = Capture("centred", Op(ops.subtract, _X, _AlongRows(_mean(_X))))
_VARIANCE = _Reshaped(_mean(Op(ops.multiply, Capture("centred"), Capture("centred"))))
_DEVIATION = Op(ops.sqrt, Op(ops.add, _VARIANCE, Number("epsilon")))


@RULES.on(ops.divide, Op(ops.divide, _CENTRED, _AlongRows(_DEVIATION)))
def layer_norm(node: Node, x: Value, centred: Value, epsilon: float) -> Value:
    with _standing_for(node, x):
        return ops.normalize(x, epsilon=epsilon)


def _reduced(by: Monoid, of: Pattern) -> Pattern:
    """A reduction of one axis, with the widening that narrow floats get around it."""
    inner = of | Op(ops.convert, of)
    reduction = _Reshaped(Capture(by.op, Op(ops.reduce, inner, where=lambda n: n["by"] is by)))
    return reduction | _Reshaped(Op(ops.convert, reduction))


_PEAK = Capture("peak", Op(ops.broadcast, _reduced(ops.MAX, _X)))
_SHIFTED = Capture("shifted", Op(ops.subtract, _X, _PEAK))


@RULES.on(ops.log, Op(ops.log, _reduced(ops.SUM, Op(ops.exp, _SHIFTED))))
def log_of_a_softmax_total(
    node: Node, x: Value, shifted: Value, peak: Value, add: Value, max: Value
) -> Value | None:
    """The spelled-out log-softmax loses every result near 0, which its operator does not."""
    assert add.node is not None and max.node is not None and peak.node is not None
    axis, index = add.node["axis"], indices.coordinates(x.shape)
    read = indices.flatten(ops.broadcast.source(peak.node, index), peak.node.inputs[0].shape)
    if max.node["axis"] != axis or read != indices.flatten(replaced(index, axis), max.shape):
        return None
    with _standing_for(node, shifted):
        total = log_total(ops.convert(shifted, add.dtype), axis)
        return ops.convert(ops.reshape(total, node.output.shape), node.output.dtype)


_HALF = Number(near=0.5)
_SCALED = Op(ops.divide, _X, Number(near=math.sqrt(2))) | Op(
    ops.multiply, _X, Number(near=math.sqrt(0.5))
)
_GATE = Op(ops.add, Op(ops.erf, _SCALED), Number(near=1))
_GELU = (
    Op(ops.multiply, Op(ops.multiply, _X, _GATE), _HALF)
    | Op(ops.multiply, Op(ops.multiply, _X, _HALF), _GATE)
    | Op(ops.multiply, Op(ops.multiply, _GATE, _HALF), _X)
)


@RULES.on(ops.multiply, _GELU)
def gelu(node: Node, x: Value) -> Value:
    with _standing_for(node, x):
        return ops.gelu(x)


@dataclass(frozen=True)
class _Spread(Pattern):
    """A value that fits `inner`, or such a value broadcast by NumPy's rule."""

    inner: Pattern

    def matches(self, value: Value, captures: Captures) -> Iterator[Captures]:
        index = indices.coordinates(value.shape)
        source, at = value, tuple[Dim, ...](index)
        while (node := source.node) and node.op in (ops.broadcast, ops.reshape):
            assert isinstance(node.op, Reindex)
            source, at = node.inputs[0], node.op.source(node, at)
        extra = value.rank - source.rank
        pairs = zip(source.shape, value.shape[extra:], strict=False)
        if extra < 0 or any(size not in (1, wanted) for size, wanted in pairs):
            return
        if indices.flatten(at, source.shape) == indices.flatten(index[extra:], source.shape):
            yield from self.inner.matches(source, captures)


def _of_matrices(node: Node) -> bool:
    return node.inputs[0].rank == node.inputs[1].rank


_PRODUCT = Op(ops.dot, Capture("q"), Capture("keys"), where=_of_matrices)
_SCORES = (
    _PRODUCT
    | Op(ops.multiply, _PRODUCT, Number("scale"))
    | Op(ops.divide, _PRODUCT, Number("divisor"))
)
_SOFTMAX = Capture(
    "weights", Op(ops.softmax, _SCORES | Op(ops.add, _Spread(_SCORES), Capture("bias")))
)
_IS_NAN = Op(ops.not_equal, Capture("weights"), Capture("weights"))
_FORGIVING = Capture("forgiven", Op(ops.select, _IS_NAN, Number(near=0), _SOFTMAX))


@RULES.on(ops.dot, Op(ops.dot, _Spread(_SOFTMAX | _FORGIVING), Capture("v"), where=_of_matrices))
def attention(
    node: Node,
    q: Value,
    keys: Value,
    v: Value,
    weights: Value,
    scale: float = 1.0,
    divisor: float = 1.0,
    bias: Value | None = None,
    forgiven: Value | None = None,
) -> Value | None:
    if not 2.0**-64 < abs(divisor) < 2.0**64 or not math.isfinite(scale):
        return None
    biases = [] if bias is None else [bias]
    with _standing_for(node, q, keys, v, *biases):
        *batch, queries, count = node.inputs[0].shape
        if weights.shape[-1] != count:
            return None
        q = ops.broadcast_to(q, (*batch, queries, q.shape[-1]))
        k = ops.broadcast_to(ops.move_axis(keys, -1, -2), (*batch, count, q.shape[-1]))
        biases = [ops.broadcast_to(given, node.inputs[0].shape) for given in biases]
        forgives = forgiven is not None
        return ops.attention(q, k, v, *biases, scale=scale / divisor, forgives=forgives)


def _standing_for(node: Node, *operands: Value) -> AbstractContextManager[None]:
    """Credits what is made to all the source nodes between `operands` and `node`."""
    origins: list[str] = []
    pending, seen = [node.output], set(operands)
    while pending:
        value = pending.pop()
        if value.node is not None and value not in seen and uniform(value) is None:
            seen.add(value)
            origins += () if value.node.op.expands else reversed(value.node.origins)
            pending += value.node.inputs
    return current().at(*dict.fromkeys(reversed(origins)))
