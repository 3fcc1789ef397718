"""Causal attention over keys and values that lie in pages, which sequences may share."""

from __future__ import annotations

import math

import numpy as np

from trivet.ir import dtypes
from trivet.ir.builder import emit
from trivet.ir.dims import Dim
from trivet.ir.dtypes import Array, DType
from trivet.ir.graph import Role, TensorType, Value
from trivet.ir.indices import Shape
from trivet.ops import elementwise, views
from trivet.ops.broadcasting import broadcast_to
from trivet.ops.composites import attention
from trivet.ops.contract import Composite, check_dtype, check_shape
from trivet.ops.conversions import convert
from trivet.ops.indexing import gather, scatter, take

PAGE = 16
"""Tokens in a page. It is also the lanes of a sum, so a vector of keys never spans two."""


def cache_types(pages: Dim, heads: int, depth: int, dtype: DType) -> tuple[TensorType, TensorType]:
    """Of the keys, whose tokens lie side by side, and of the values."""
    shapes = (pages, heads, depth, PAGE), (pages, heads, PAGE, depth)
    return TensorType(dtype, shapes[0]), TensorType(dtype, shapes[1])


def remember(
    caches: tuple[Value, Value], keys: Value, values: Value, place: tuple[Value, Value, Value]
) -> tuple[Value, Value]:
    """The caches, with `[tokens, heads, depth]` put into each. `place` is as attention has it.

    A value that is not finite is kept as 0 with a key of NaN. So it spoils the tokens that see it,
    and no neighbour for which a kernel multiplies it by 0.
    """
    values = convert(values, caches[1].dtype)
    finite = elementwise.less(elementwise.absolute(convert(values, keys.dtype)), math.inf)
    keys, values = elementwise.select(finite, keys, math.nan), elementwise.select(finite, values, 0)
    positions, owners, tables = place
    pages = gather(tables, [owners, positions / PAGE], [None, None])
    slots = elementwise.remainder(positions, PAGE)
    at = [views.reshape(x, (*x.shape, 1, 1)) for x in (pages, slots)]
    return (
        scatter(caches[0], convert(keys, caches[0].dtype), at, [None, 1, 2, None]),
        scatter(caches[1], values, at, [None, 1, None, 2]),
    )


class PagedAttention(Composite):
    """Queries `[tokens, heads, sharers, depth]`, both caches, and where the tokens are.

    Those are i32: each token's position, its owner, and a table of pages `[owners, width]`. A token
    sees its owner's keys up to its own, or with a `window` only so many of the last.
    """

    role = Role.CONTRACTION

    def __call__(
        self,
        q: Value,
        caches: tuple[Value, Value],
        place: tuple[Value, Value, Value],
        *,
        scale: float,
        window: int = 0,
    ) -> Value:
        return emit(self, q, *caches, *place, scale=scale, window=window)

    def infer(
        self, q: TensorType, keys: TensorType, values: TensorType, *place: TensorType, **_: float
    ) -> TensorType:
        tokens, heads, _sharers, depth = q.shape
        check_dtype(self, frozenset({dtypes.f32, dtypes.f16}), keys, values)
        check_dtype(self, frozenset({dtypes.i32}), *place)
        check_shape(keys.shape, (keys.shape[0], heads, depth, PAGE), "the keys")
        check_shape(values.shape, (keys.shape[0], heads, PAGE, depth), "the values")
        check_shape(
            (*place[0].shape, *place[1].shape), (tokens, tokens), "the positions and owners"
        )
        return TensorType(check_dtype(self, frozenset({dtypes.f32}), q), q.shape)

    def evaluate(
        self, q: Array, keys: Array, values: Array, *place: Array, scale: float, window: int
    ) -> Array:
        result, (positions, owners, tables) = np.empty_like(q), place
        for token, (position, table) in enumerate(zip(positions, tables[owners], strict=True)):
            seen = np.arange(max(position + 1 - window, 0) if window else 0, position + 1)
            pages, slots = table[seen // PAGE], seen % PAGE
            pair = (x.swapaxes(0, 1) for x in (keys[pages, ..., slots], values[pages, :, slots]))
            result[token] = attention.evaluate(q[token], *pair, scale=scale, forgives=False)
        return result

    def decompose(
        self, q: Value, keys: Value, values: Value, *place: Value, scale: float, window: int
    ) -> Value:
        (positions, owners, tables), (tokens, heads, sharers, depth) = place, q.shape
        count = tables.shape[1] * PAGE
        every = broadcast_to(convert(views.iota(count), dtypes.i32), (tokens, count))
        back = views.broadcast(positions, every.shape, [0]) - every
        seen = elementwise.less_equal(0, back)
        if window:
            seen = elementwise.bit_and(seen, elementwise.less(back, window))

        def where_seen(shape: Shape, axis: int) -> Value:
            return views.broadcast(seen, shape, [0, axis])

        def rows(cache: Value, order: list[int]) -> Value:
            """What is not seen may be left from another sequence, and need not be finite."""
            pages = convert(take(cache, take(tables, owners, 0), 0), q.dtype)
            found = views.reshape(views.transpose(pages, order), (tokens, heads, count, depth))
            return elementwise.select(where_seen(found.shape, 2), found, 0)

        shape = tokens, heads, sharers, count
        bias = elementwise.select(where_seen(shape, 3), views.full(shape, 0, q.dtype), -math.inf)
        pair = rows(keys, [0, 2, 1, 4, 3]), rows(values, [0, 2, 1, 3, 4])
        return attention(q, *pair, bias, scale=scale)


paged_attention = PagedAttention("paged_attention")
