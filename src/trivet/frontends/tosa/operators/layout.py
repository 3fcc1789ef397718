"""Operators that move elements."""

from __future__ import annotations

from trivet import ops
from trivet.frontends.tosa.operators.step import Step, between, lowers, single
from trivet.frontends.tosa.rules import layout as rules
from trivet.ir import dims, dtypes
from trivet.ir.graph import Value


@lowers("CONCAT")
def concat(step: Step, *parts: Value) -> Value:
    return ops.concat(parts, step["axis"])


@lowers("PAD")
def pad(step: Step, x: Value, _: Value, fill: Value) -> Value:
    padding = step.use.numbers("padding")
    return ops.pad(x, padding[::2], padding[1::2], single(fill))


@lowers("RESHAPE")
def reshape(step: Step, x: Value, _: Value) -> Value:
    return ops.reshape(x, step.shape)


@lowers("REVERSE")
def reverse(step: Step, x: Value) -> Value:
    turned = [axis == step["axis"] for axis in range(x.rank)]
    starts = [(size - 1) * back for size, back in zip(x.shape, turned, strict=True)]
    return ops.slice(x, starts, x.shape, [-1 if back else 1 for back in turned])


@lowers("SLICE")
def slice_(step: Step, x: Value, *_: Value) -> Value:
    return ops.slice(x, step.use.numbers("start"), step.shape, [1] * x.rank)


@lowers("TILE")
def tile(step: Step, x: Value, _: Value) -> Value:
    for axis, times in enumerate(step.use.numbers("multiples")):
        if times != 1:
            before, size = dims.product(x.shape[:axis]), dims.product(x.shape[axis:])
            repeated = ops.broadcast(ops.reshape(x, (before, size)), (before, times, size), (0, 2))
            x = ops.reshape(repeated, (*step.shape[: axis + 1], *x.shape[axis + 1 :]))
    return x


@lowers("TRANSPOSE")
def transpose(step: Step, x: Value) -> Value:
    return ops.transpose(x, step["perms"])


def _rows(step: Step, indices: Value) -> Value:
    """An index that is out of range takes the nearest row."""
    last = next(iter(step.use.tensors.values())).shape[1] - 1
    step.expect(rules.INDEX, lambda: between(indices, 0, last))
    return ops.clamp(indices, 0, last)


@lowers("GATHER")
def gather(step: Step, values: Value, indices: Value) -> Value:
    rows = ops.broadcast(_rows(step, indices), step.shape, (0, 1))
    return ops.gather(values, [rows], (0, None, 2))


@lowers("SCATTER")
def scatter(step: Step, values: Value, indices: Value, updates: Value) -> Value:
    rows = _rows(step, indices)

    def distinct() -> Value:
        valid = ops.convert(ops.equal(rows, indices), dtypes.i32)
        counts = ops.full(values.shape[:2], 0, dtypes.i32)
        counts = ops.scatter(counts, valid, [rows], (0, None), ops.SUM)
        return ops.less_equal(ops.gather(counts, [rows], (0, None)) * valid, 1)

    step.expect(rules.DISTINCT, distinct)
    return ops.scatter(values, updates, [ops.reshape(rows, (*rows.shape, 1))], (0, None, 2))
