"""Layer norms that take in the sum before them, and those that leave out the mean."""

from __future__ import annotations

from trivet import ops
from trivet.frontends.onnx.operators.attention import check_rank
from trivet.frontends.onnx.operators.microsoft import contributed
from trivet.frontends.onnx.operators.microsoft.fused import plus
from trivet.frontends.onnx.operators.norms import layer_normalization
from trivet.frontends.onnx.operators.quantization import dequantize
from trivet.frontends.onnx.registry import operator
from trivet.ir import dtypes
from trivet.ir.graph import InvalidNode, Value


@operator("SimplifiedLayerNormalization")
@contributed("SimplifiedLayerNormalization")
def simplified_layer_normalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Value]:
    wide, axes = _wide(x), range(ops.check_axis(axis, x.rank), x.rank)
    inverse = 1 / ops.sqrt(ops.mean(wide * wide, axes, keep=True) + epsilon)
    y = wide * inverse * ops.broadcast_to(ops.convert(scale, wide.dtype), x.shape)
    return [ops.convert(y, scale.dtype), ops.convert(inverse, dtypes.f32)]


@contributed("SkipLayerNormalization")
def skip_layer_normalization(
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = plus(_wide(x), skip, bias)
    y, mean, inverse = layer_normalization(total, gamma, beta, epsilon=epsilon)
    return [ops.convert(y, x.dtype), mean, inverse, ops.convert(total, x.dtype)]


@contributed("SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(
    x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    total = plus(_wide(x), skip, bias)
    y, inverse = simplified_layer_normalization(total, gamma, epsilon=epsilon)
    mean = ops.full(inverse.shape, 0, inverse.dtype)
    return [ops.convert(y, x.dtype), mean, inverse, ops.convert(total, x.dtype)]


@contributed("EmbedLayerNormalization")
def embed_layer_normalization(
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 0,
) -> list[Value]:
    check_rank(ids, "input_ids", 2)
    if (segment_ids is None) != (segments is None):
        raise InvalidNode("segment_ids and segment_embedding must be given together")
    batch, length = ids.shape
    if position_ids is None:
        terms = [ops.narrow(positions, 0, 0, length)]
    else:
        terms = [ops.take(positions, position_ids, 0)]
    if segments is not None and segment_ids is not None:
        terms.append(ops.take(segments, segment_ids, 0))
    total = plus(_wide(ops.take(words, ids, 0)), *terms)
    y = layer_normalization(total, gamma, beta, epsilon=epsilon)[0]
    if mask is None:
        lengths = ops.full((batch,), 0, dtypes.i32)
    else:
        kept = ops.convert(ops.equal(ops.broadcast_to(mask, ids.shape), 1), dtypes.i32)
        lengths = ops.reduce(kept, ops.SUM, [1])
    return [ops.convert(y, words.dtype), lengths, ops.convert(total, words.dtype)]


@contributed("QEmbedLayerNormalization")
def quantized_embed_layer_normalization(
    ids: Value, segment_ids: Value | None, *operands: Value, epsilon: float = 1e-12
) -> list[Value]:
    """The five tables are followed by the mask, their scales and their zero points."""
    if len(operands) != 16:
        raise InvalidNode(f"it has {len(operands) + 2} inputs, but must have 18")
    parts = zip(operands[:5], operands[6:11], operands[11:], strict=True)
    words, positions, segments, gamma, beta = (x and dequantize(x, *rest) for x, *rest in parts)
    return embed_layer_normalization(
        ids, segment_ids, words, positions, segments, gamma, beta, operands[5], epsilon=epsilon
    )


def _wide(x: Value) -> Value:
    if not x.dtype.is_float:
        raise InvalidNode(f"its input is {x.dtype}, but must be a float")
    return ops.convert(x, x.dtype.computed)
