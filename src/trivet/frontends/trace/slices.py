"""Works out which elements of an axis a Python slice takes, for bounds that may be traced."""

from __future__ import annotations

from typing import NamedTuple

from trivet import ops
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.operands import as_int, as_integer, size_of, smaller
from trivet.frontends.trace.places import invalid
from trivet.ir import dims
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import Value


class Cut(NamedTuple):
    start: Dim
    length: Dim
    step: int = 1

    @property
    def is_prefix(self) -> bool:
        return self.start == 0 and self.step == 1

    def positions(self) -> Value:
        return ops.iota(self.length) * self.step + current().dims(self.start)


def cut(item: slice, size: Dim) -> Cut:
    if (step := 1 if item.step is None else as_int(item.step)) == 0:
        raise invalid("a slice's step is 0")
    # Going backwards, each bound is held as one more than it is, so that none is negative.
    shift, ends = (0, (0, size)) if step > 0 else (1, (size, 0))
    start, stop = (
        end if bound is None else _clamped(as_integer(bound), size, shift)
        for bound, end in zip((item.start, item.stop), ends, strict=True)
    )
    span = (stop - start) * (1 if step > 0 else -1)
    length = dims.ceil_div(span - smaller(0, span), abs(step))
    return Cut(0, 0) if length == 0 else Cut(start - shift, length, 1 if length == 1 else step)


def _clamped(bound: Value, size: Dim, shift: int) -> Dim:
    """A slice's bound plus `shift`, from 0 to `size`."""
    if bound.literal is not None:
        given: Dim = bound.literal.item()
        low, high = dims.bounds(given)
        natural = current().decide(0, given, usually=high >= -low)
        if natural is not None:
            return smaller(given + shift, size) if natural else size - smaller(-given - shift, size)
    length = current().dims(size)
    counted = ops.select(ops.less(bound, 0), bound + length, bound)
    return size_of(ops.clamp(counted, -shift, length - shift) + shift, size)


def window(item: slice, size: Dim) -> Value | None:
    """The positions of `i:i + k`, for an `i` that comes from data. They must all be inside."""
    start, stop = item.start, item.stop
    if not isinstance(start, TracedArray) or not isinstance(stop, TracedArray):
        return None
    first, last = as_integer(start), as_integer(stop)
    step, span = 1 if item.step is None else as_int(item.step), distance(start.value, stop.value)
    if first.literal is not None or span is None or step < 1 or not dims.at_most(1, span):
        return None
    # A negative start counts from the end, and so must the stop.
    outside = ops.bit_and(ops.less(first, 0), ops.less_equal(0, last))
    offsets = ops.iota(dims.ceil_div(span, step)) * step
    return ops.select(outside, current().dims(size), first) + offsets


def distance(start: Value, stop: Value) -> Dim | None:
    """`stop - start` for two integers, if it is the same whatever the data."""
    (first, terms), (last, others) = _linear(start), _linear(stop)
    return last - first if terms == others else None


def _linear(x: Value) -> tuple[Dim, dict[Value, Dim]]:
    """An integer as a known number, plus values times known numbers."""
    if x.literal is not None:
        return x.literal.item(), {}
    node = x.node
    wide = x.dtype.bits >= 32  # a narrow one may well wrap round
    if wide and node is not None and node.op in (ops.add, ops.subtract, ops.multiply):
        (a, left), (b, right) = map(_linear, node.inputs)
        if node.op is not ops.multiply:
            sign = 1 if node.op is ops.add else -1
            return a + sign * b, {y: left.get(y, 0) + sign * right.get(y, 0) for y in left | right}
        if not left or not right:
            return a * b, {y: left.get(y, 0) * b + right.get(y, 0) * a for y in left | right}
    return 0, {x: 1}
