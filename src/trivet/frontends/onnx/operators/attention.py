"""The standard's Attention, and the steps that every attention operator shares.

Queries, keys and values are `[batch, heads, length, depth]`. Masks and biases keep the smallest
shape that broadcasts to `[batch, heads, queries, keys]`, so no tensor of that size is made.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

from trivet import ops
from trivet.frontends.onnx.registry import operator
from trivet.frontends.onnx.tensors import dtype_of
from trivet.ir import dtypes
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import InvalidNode, Value
from trivet.ir.sizes import LARGEST


def check_rank(x: Value, subject: str, *ranks: int) -> None:
    if x.rank not in ranks:
        expected = " or ".join(map(str, ranks))
        raise InvalidNode(f"its {subject} is {x.type}, but must have {expected} axes")


def split_heads(x: Value, heads: Dim) -> Value:
    """From `[batch, length, heads * depth]`."""
    check_rank(x, "query, key or value", 3)
    if isinstance(heads, int) and heads < 1:
        raise InvalidNode(f"it has {heads} heads, but must be given a positive number of them")
    batch, length, width = x.shape
    current().require(width % heads, "==", 0, "the width left over by the heads")
    return ops.move_axis(ops.reshape(x, (batch, length, heads, width // heads)), 2, 1)


def merge_heads(x: Value) -> Value:
    batch, heads, length, depth = x.shape
    return ops.reshape(ops.move_axis(x, 1, 2), (batch, length, heads * depth))


def appended(past: Value | None, new: Value) -> Value:
    return new if past is None else ops.concat([past, new], 2)


def per_row(numbers: Value) -> Value:
    """One integer for each row of the batch, in a shape that meets a mask's."""
    return ops.reshape(ops.convert(numbers, dtypes.i64), (numbers.type.count, 1, 1, 1))


def window(queries: Dim, keys: Dim, first: Value, left: int, right: int) -> list[Value]:
    """Masks for the keys around each query, counted from `first`. A negative reach has no end."""
    own, key = first + ops.reshape(ops.iota(queries), (queries, 1)), ops.iota(keys)
    masks = [ops.less_equal(own - min(left, LARGEST), key)] if left >= 0 else []
    return [*masks, ops.less_equal(key, own + min(right, LARGEST))] if right >= 0 else masks


def combined(terms: Iterable[Value | None], like: Value) -> Value | None:
    """One bias for the queries `like`, from biases and from masks that are true where allowed."""
    given, dtype = [term for term in terms if term is not None], like.dtype.computed
    masks = [term for term in given if term.dtype is dtypes.boolean]
    biases = [ops.convert(term, dtype) for term in given if term.dtype is not dtypes.boolean]
    if not given:
        return None
    bias = reduce(ops.add, biases) if biases else ops.constant(0, dtype)
    return ops.select(reduce(ops.bit_and, masks), bias, -math.inf) if masks else bias


@dataclass(frozen=True)
class Heads:
    """One attention. Each head of keys and values serves a run of the heads of queries."""

    q: Value
    k: Value
    v: Value
    bias: Value | None = None
    scale: float | None = None
    softcap: float = 0.0

    def output(self) -> Value:
        """It is the fused op unless scores are capped, for which that has no place."""
        if self.softcap:
            y = ops.dot(self._grouped(self.probabilities()), self._shared(self.v))
        else:
            bias = [] if self.bias is None else [self._grouped(self._spread(self.bias))]
            operands = self._grouped(self.q), self._shared(self.k), self._shared(self.v), *bias
            y = ops.attention(*operands, scale=self._scale())
        return ops.reshape(y, (*self.q.shape[:3], self.v.shape[3]))

    def products(self) -> Value:
        y = ops.dot(self._grouped(self.q), ops.move_axis(self._shared(self.k), -1, -2))
        return ops.reshape(y * self._scale(), (*self.q.shape[:3], self.k.shape[2]))

    def capped(self) -> Value:
        y = self.products()
        return ops.tanh(y / self.softcap) * self.softcap if self.softcap else y

    def scores(self) -> Value:
        return self.capped() if self.bias is None else self.capped() + self._spread(self.bias)

    def probabilities(self) -> Value:
        return ops.softmax(self.scores())

    def without_blind_rows(self, y: Value) -> Value:
        """0 in place of the NaN of each query that the bias lets see no key."""
        if self.bias is None:
            return y
        best = ops.reduce(self.bias, ops.MAX, [-1], keep=True)
        return ops.select(ops.equal(best, -math.inf), 0, y)

    def _scale(self) -> float:
        if self.scale is not None:
            return self.scale
        return 1 / math.sqrt(current().pin(self.q.shape[3], "the depth of a head") or 1)

    def _spread(self, bias: Value) -> Value:
        return ops.broadcast_to(bias, (*self.q.shape[:3], self.k.shape[2]))

    def _groups(self) -> Sequence[Dim]:
        heads, shared = self.q.shape[1], self.k.shape[1]
        if current().resolve(heads) == current().resolve(shared):
            return (heads,)
        heads, shared = (current().pin(n, "the number of heads") for n in (heads, shared))
        if not shared or heads % shared:
            raise InvalidNode(f"{heads} heads of queries cannot share {shared} heads of keys")
        return (heads,) if heads == shared else (shared, heads // shared)

    def _grouped(self, x: Value) -> Value:
        x = ops.convert(x, self.q.dtype.computed)
        return ops.reshape(x, (x.shape[0], *self._groups(), *x.shape[2:]))

    def _shared(self, x: Value) -> Value:
        check_rank(x, "key or value", 4)
        shape = (x.shape[0], *self._groups(), *x.shape[2:])
        axes = 0, 1, len(shape) - 2, len(shape) - 1
        return ops.broadcast(ops.convert(x, self.q.dtype.computed), shape, axes)


@operator("Attention", since=23)
def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    outputs: int,
) -> list[Value]:
    check_rank(query, "query", 3, 4)
    if (past_key is None) != (past_value is None) or None not in (past_key, lengths):
        raise InvalidNode("past_key and past_value come together, and without nonpad_kv_seqlen")
    if min(left_window_size, right_window_size) < -1 or qk_matmul_output_mode not in range(4):
        raise InvalidNode("a window's size must be at least -1, and qk_matmul_output_mode 0 to 3")
    q, k, v = query, key, value
    if query.rank == 3:
        q, k, v = map(split_heads, (q, k, v), (q_num_heads, kv_num_heads, kv_num_heads))
    if softmax_precision and dtype_of(softmax_precision) is dtypes.f64:
        q = ops.convert(q, dtypes.f64)
    k, v = appended(past_key, k), appended(past_value, v)
    queries, keys = q.shape[2], k.shape[2]

    terms = [] if mask is None else [_lengthened(mask, keys)]
    first = current().dims(0 if past_key is None else past_key.shape[2])
    if lengths is not None:
        first = per_row(lengths) - current().dims(queries)
        terms.append(ops.less(ops.iota(keys), per_row(lengths)))
    terms += window(queries, keys, first, left_window_size, 0 if is_causal else right_window_size)
    heads = Heads(q, k, v, combined(terms, q), scale, softcap)

    always_sees = mask is None and lengths is None and left_window_size < 0
    y = heads.output() if always_sees else heads.without_blind_rows(heads.output())
    results = [ops.convert(merge_heads(y) if query.rank == 3 else y, query.dtype), k, v]
    if outputs > 3:
        stages = heads.products, heads.capped, heads.scores, heads.probabilities
        stage = stages[qk_matmul_output_mode]()
        stage = heads.without_blind_rows(stage) if qk_matmul_output_mode == 3 else stage
        results.append(ops.convert(stage, query.dtype))
    return results


def _lengthened(mask: Value, keys: Dim) -> Value:
    """The keys past the end of a mask are masked out."""
    check_rank(mask, "attn_mask", 1, 2, 3, 4)
    if current().decide(keys, mask.shape[-1], usually=True):
        return mask
    is_bool = mask.dtype is dtypes.boolean
    mask = mask if is_bool or mask.dtype.is_float else ops.convert(mask, dtypes.f32)
    after = (*[0] * (mask.rank - 1), keys - mask.shape[-1])
    return ops.pad(mask, [0] * mask.rank, after, False if is_bool else -math.inf)
