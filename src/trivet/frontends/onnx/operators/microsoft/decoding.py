"""What today's decoders carry: attention over a cache of grouped heads, and rotary embedding."""

from __future__ import annotations

from dataclasses import replace

from trivet import ops
from trivet.errors import UnsupportedError
from trivet.frontends.onnx.operands import extent, larger
from trivet.frontends.onnx.operators.attention import (
    Heads,
    check_rank,
    combined,
    merge_heads,
    per_row,
    split_heads,
    window,
)
from trivet.frontends.onnx.operators.microsoft import contributed
from trivet.frontends.onnx.operators.microsoft.attention import cut
from trivet.frontends.onnx.operators.microsoft.normalization import simplified_layer_normalization
from trivet.frontends.onnx.operators.rotary import rotated
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import InvalidNode, Value
from trivet.ops.contract import replaced


@contributed("RotaryEmbedding")
def rotary_embedding(
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    check_rank(x, "input", 3, 4)
    check_rank(cos, "cos_cache", 2)
    heads = x if x.rank == 4 else split_heads(x, num_heads or x.shape[2] // (2 * cos.shape[1]))
    if rotary_embedding_dim:
        cos, sin = (ops.narrow(table, 1, 0, rotary_embedding_dim // 2) for table in (cos, sin))
    if positions.rank < 2:
        positions = _counted_from(ops.reshape(positions, (1,)), heads.shape[2])
    y = _turned(heads, positions, cos, sin, interleaved)
    return y if x.rank == 4 else merge_heads(y)


@contributed("GroupQueryAttention")
def group_query_attention(
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_keys: Value,
    total_length: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    positions: Value | None = None,
    attention_bias: Value | None = None,
    sinks: Value | None = None,
    k_scale: Value | None = None,
    v_scale: Value | None = None,
    q_norm: Value | None = None,
    k_norm: Value | None = None,
    query_lengths: Value | None = None,
    *,
    causal: int = 1,
    do_rotary: int = 0,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    kv_num_heads: int,
    local_window_size: int = -1,
    num_heads: int,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> list[Value]:
    """Rows are padded on the right, and `last_keys` has the position of each one's last key."""
    if {k_quant_type, v_quant_type} != {"NONE"} or k_scale is not None or v_scale is not None:
        raise UnsupportedError("a quantized cache")
    if query_lengths is not None:
        raise UnsupportedError("query_seqlens")
    if (key is None) != (value is None) or (past_key is None) != (past_value is None):
        raise InvalidNode("keys and values must be given together, and so must their pasts")
    counts = num_heads, kv_num_heads, kv_num_heads
    if key is None or value is None:
        query, key, value = cut(query, [n * (query.shape[-1] // sum(counts)) for n in counts])
    q, k, v = map(split_heads, (query, key, value), counts)
    q, k = (
        x if gain is None else simplified_layer_normalization(x, gain, epsilon=qk_norm_epsilon)[0]
        for x, gain in ((q, q_norm), (k, k_norm))
    )
    batch, _, queries, _ = q.shape
    total = extent(total_length, "total_sequence_length")
    keys = total if past_key is None else larger(past_key.shape[2], total)
    ends = ops.take(ops.iota(total), ops.reshape(last_keys, (batch,)), 0) + 1  # each is checked
    starts = ops.maximum(ends - current().dims(queries), 0)

    if do_rotary:
        if cos is None or sin is None:
            raise InvalidNode("do_rotary needs cos_cache and sin_cache")
        positions = _positions(positions, starts, queries, total)
        q, k = (_turned(x, positions, cos, sin, rotary_interleaved) for x in (q, k))
    k, v = _written(past_key, k, starts, keys), _written(past_value, v, starts, keys)

    terms = [ops.less(ops.iota(keys), per_row(ends))]
    terms += window(queries, keys, per_row(starts), -1, 0 if causal else -1)
    terms += window(queries, keys, per_row(starts) + 1, local_window_size, -1)
    if attention_bias is not None:
        terms.append(_resized(attention_bias, 3, keys))
    heads = Heads(q, k, v, combined(terms, q), scale or None, softcap)
    if sinks is not None or smooth_softmax == 1:
        heads = _with_sinks(heads, ops.full((num_heads,), 0, q.dtype) if sinks is None else sinks)
    y = heads.without_blind_rows(heads.output()) if local_window_size >= 0 else heads.output()
    results = [ops.convert(merge_heads(y), query.dtype), k, v]
    if qk_output == 2:
        results.append(ops.convert(ops.narrow(heads.probabilities(), 3, 0, total), query.dtype))
    return results


def _counted_from(starts: Value, length: Dim) -> Value:
    return ops.reshape(ops.convert(starts, dtypes.i64), (*starts.shape, 1)) + ops.iota(length)


def _positions(given: Value | None, starts: Value, queries: Dim, total: Dim) -> Value:
    """Every row of a first prompt counts on from the very first position that is given."""
    if given is None:
        return _counted_from(starts, queries)
    check_rank(given, "position_ids", 2)
    first = ops.reshape(ops.narrow(ops.narrow(given, 0, 0, 1), 1, 0, 1), (1,))
    is_prompt = ops.equal(current().dims(queries), current().dims(total))
    return ops.select(is_prompt, _counted_from(first, queries), ops.narrow(given, 1, 0, queries))


def _turned(x: Value, positions: Value, cos: Value, sin: Value, interleaved: int) -> Value:
    return rotated(x, ops.take(cos, positions, 0), ops.take(sin, positions, 0), interleaved)


def _resized(x: Value, axis: int, length: Dim) -> Value:
    """Cut, or filled with zeros."""
    check_rank(x, "past or attention_bias", 4)
    x = ops.narrow(x, axis, 0, dims.minimum(x.shape[axis], length))
    return ops.pad(x, (0,) * 4, replaced((0,) * 4, axis, length - x.shape[axis]))


def _written(past: Value | None, new: Value, starts: Value, length: Dim) -> Value:
    """A cache with each row's past up to its start, then what is new, and then zeros."""
    shape, count = replaced(new.shape, 2, length), current().dims(new.shape[2])
    offsets = ops.reshape(ops.iota(length), (length, 1)) - per_row(starts)
    sources = ops.broadcast_to(ops.clamp(offsets, 0, count), shape)
    fresh = ops.gather(_resized(new, 2, new.shape[2] + 1), [sources], [0, 1, None, 3])
    return ops.select(ops.less(offsets, 0), 0 if past is None else _resized(past, 2, length), fresh)


def _with_sinks(heads: Heads, sinks: Value) -> Heads:
    """A sink takes weight from the others. It is a key and a value of 0, scored by its bias."""
    assert heads.bias is not None
    keys = heads.k.shape[2]
    sinks = ops.reshape(ops.convert(sinks, heads.bias.dtype), (heads.q.shape[1], 1, 1))
    is_key = ops.less(ops.iota(keys + 1), current().dims(keys))
    bias = ops.select(is_key, _resized(heads.bias, 3, keys + 1), sinks)
    return replace(
        heads, k=_resized(heads.k, 2, keys + 1), v=_resized(heads.v, 2, keys + 1), bias=bias
    )
