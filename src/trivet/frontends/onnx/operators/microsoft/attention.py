"""Attention with as many heads of keys as of queries, from encoders and early decoders."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from trivet import ops
from trivet.errors import UnsupportedError
from trivet.frontends.onnx.operators.attention import (
    Heads,
    appended,
    check_rank,
    combined,
    merge_heads,
    per_row,
    split_heads,
    window,
)
from trivet.frontends.onnx.operators.microsoft import contributed
from trivet.frontends.onnx.operators.microsoft.fused import plus
from trivet.frontends.onnx.operators.microsoft.quantized import matmul_integer_to_float
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import InvalidNode, Value


def cut(x: Value, widths: Sequence[Dim]) -> list[Value]:
    """Parts of the last axis that fill it."""
    current().require(
        x.shape[-1], "==", dims.total(widths), "the width of queries, keys and values"
    )
    return [ops.narrow(x, x.rank - 1, dims.total(widths[:i]), n) for i, n in enumerate(widths)]


@contributed("MultiHeadAttention")
def multi_head_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_length: Value | None = None,
    beams: Value | None = None,
    *,
    mask_filter_value: float = -10000.0,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    if past_length is not None or beams is not None:
        raise UnsupportedError("a cache that is shared between past and present")
    if (past_key is None) != (past_value is None):
        raise InvalidNode("past_key and past_value must be given together")
    if key is None:
        query, key, value = _unpacked(query, 3)
    elif value is None:
        key, value = _unpacked(key, 2)
    check_rank(query, "query", 3)
    assert value is not None
    if bias is not None:
        width = query.shape[2]
        biases = cut(bias, (width, width, bias.shape[-1] - 2 * width))
        # Keys and values that come as heads are a cache, and have had their bias.
        parts = zip((query, key, value), biases, strict=True)
        query, key, value = (plus(x, own) if x.rank == 3 else x for x, own in parts)
    q, k, v = (x if x.rank == 4 else split_heads(x, num_heads) for x in (query, key, value))
    k, v = appended(past_key, k), appended(past_value, v)
    past = 0 if past_key is None else past_key.shape[2]

    terms = [attention_bias]
    if mask is not None:
        filtered = ops.constant(mask_filter_value, q.dtype.computed)
        terms.append(ops.select(_kept(mask, q, past, k.shape[2]), 0, filtered))
    if unidirectional:
        # ONNX Runtime lets the last query see every key, even if there are more keys than queries.
        queries, keys = q.shape[2], k.shape[2]
        (earlier,) = window(queries, keys, current().dims(past), -1, 0)
        is_last = ops.equal(ops.iota(queries), current().dims(queries - 1))
        terms.append(ops.bit_or(earlier, ops.reshape(is_last, (queries, 1))))
    y = Heads(q, k, v, combined(terms, q), scale or None).output()
    return [ops.convert(merge_heads(y), query.dtype), k, v]


@contributed("Attention")
def attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_length: Value | None = None,
    **attributes: Any,
) -> list[Value | None]:
    check_rank(weights, "weights", 2)
    wide = (ops.convert(operand, x.dtype.computed) for operand in (x, weights))
    projected = ops.convert(plus(ops.dot(*wide), bias), x.dtype)
    return _self_attention(projected, mask, past, attention_bias, **attributes)


@contributed("QAttention")
def quantized_attention(
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    **attributes: Any,
) -> list[Value | None]:
    projected = matmul_integer_to_float(
        x, weights, x_scale, weight_scale, x_zero, weight_zero, bias
    )
    return _self_attention(projected, mask, past, None, **attributes)


def _self_attention(
    projected: Value,
    mask: Value | None,
    past: Value | None,
    attention_bias: Value | None,
    *,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    **attributes: Any,
) -> list[Value | None]:
    """The output, and the keys and values stacked as the next call's past."""
    if do_rotary or past_present_share_buffer:
        raise UnsupportedError("do_rotary=1" if do_rotary else "past_present_share_buffer=1")
    q, k, v = cut(projected, qkv_hidden_sizes or [projected.shape[-1] // 3] * 3)
    pasts = [] if past is None else [ops.take(past, ops.constant(i), 0) for i in (0, 1)]
    y, k, v = multi_head_attention(q, k, v, None, mask, attention_bias, *pasts, **attributes)
    if k.shape != v.shape:
        return [y, None]
    return [y, ops.concat([ops.reshape(x, (1, *x.shape)) for x in (k, v)], 0)]


def _unpacked(x: Value, count: int) -> list[Value]:
    """The `[batch, length, width]` parts of `[batch, length, heads, count, depth]`."""
    check_rank(x, "packed input", 5)
    batch, length, heads, parts, depth = x.shape
    current().require(parts, "==", count, "axis 3 of the packed input")
    shape = batch, length, heads * depth
    return [ops.reshape(ops.narrow(x, 3, part, 1), shape) for part in range(count)]


def _kept(mask: Value, q: Value, past: Dim, keys: Dim) -> Value:
    """Which keys are no padding. A vector has each row's end, and then perhaps each row's start."""
    check_rank(mask, "mask", 1, 2, 3, 4)
    if mask.dtype not in dtypes.INTEGER:
        raise InvalidNode(f"its mask is {mask.dtype}, but must hold integers")
    batch, builder = q.shape[0], current()
    if mask.rank == 4:
        return ops.less(0, ops.narrow(ops.narrow(mask, 2, past, q.shape[2]), 3, 0, keys))
    if mask.rank > 1:
        shape = mask.shape[0], *[1] * (4 - mask.rank), *mask.shape[1:]
        return ops.less(0, ops.reshape(mask, shape))
    (count,), key = mask.shape, ops.iota(keys)
    if builder.decide(count, batch, usually=True) is not False:
        builder.require(count, "==", batch, "the length of the mask")
    elif builder.decide(count, 2 * batch, usually=True):
        builder.require(count, "==", 2 * batch, "the length of the mask")
        ends, starts = (per_row(ops.narrow(mask, 0, start, batch)) for start in (0, batch))
        return ops.bit_and(ops.less_equal(starts, key), ops.less(key, ends))
    else:
        builder.require(count, "==", 3 * batch + 2, "the length of the mask")
    return ops.less(key, per_row(ops.narrow(mask, 0, 0, batch)))
