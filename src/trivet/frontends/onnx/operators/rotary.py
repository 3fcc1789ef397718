"""Rotary position embedding: pairs of a head's elements turn by angles that depend on position."""

from __future__ import annotations

from trivet import ops
from trivet.frontends.onnx.operators.attention import check_rank, merge_heads, split_heads
from trivet.frontends.onnx.registry import operator
from trivet.ir.builder import current
from trivet.ir.graph import Value


def rotated(x: Value, cos: Value, sin: Value, interleaved: int) -> Value:
    """Turns as many pairs of `[batch, heads, length, depth]` as `[batch, length, pairs]` has."""
    rows, depth, pairs = x.shape[:3], x.shape[3], cos.shape[-1]
    wide = ops.convert(x, x.dtype.computed)

    def for_each_head(table: Value) -> Value:
        check_rank(table, "table of cosines or sines", 3)
        table = ops.reshape(ops.convert(table, wide.dtype), (table.shape[0], 1, *table.shape[1:]))
        return ops.broadcast_to(table, (*rows, pairs))

    cos, sin = for_each_head(cos), for_each_head(sin)
    axis = 4 if interleaved else 3
    split = (*rows, pairs, 2) if interleaved else (*rows, 2, pairs)
    paired = ops.reshape(ops.narrow(wide, 3, 0, 2 * pairs), split)
    halves = [ops.narrow(paired, axis, half, 1) for half in (0, 1)]
    real, imaginary = (ops.reshape(half, (*rows, pairs)) for half in halves)
    turned = cos * real - sin * imaginary, sin * real + cos * imaginary
    paired = ops.concat([ops.reshape(half, halves[0].shape) for half in turned], axis)
    rest = ops.narrow(wide, 3, 2 * pairs, depth - 2 * pairs)
    return ops.convert(ops.concat([ops.reshape(paired, (*rows, 2 * pairs)), rest], 3), x.dtype)


@operator("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    check_rank(x, "input", 3, 4)
    heads = split_heads(x, num_heads) if x.rank == 3 else x
    turning = rotary_embedding_dim or heads.shape[3]
    current().require(cos.shape[-1], "==", turning // 2, "the last axis of cos_cache")
    if positions is not None:
        cos, sin = ops.take(cos, positions, 0), ops.take(sin, positions, 0)
    y = rotated(heads, cos, sin, interleaved)
    return merge_heads(y) if x.rank == 3 else y
