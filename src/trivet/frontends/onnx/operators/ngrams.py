"""Counts the n-grams of rows of tokens, by taking every position down a trie at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from trivet import ops
from trivet.frontends.onnx.context import context
from trivet.frontends.onnx.lookup import look_up, position_in
from trivet.frontends.onnx.operators.control import tensor
from trivet.frontends.onnx.operators.ml.tables import (
    Floats,
    Ints,
    Texts,
    choice,
    filled,
    rows_of,
    same_length,
)
from trivet.frontends.onnx.registry import Takes, operator
from trivet.frontends.onnx.values import Item, Strings, describe
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.dtypes import Array
from trivet.ir.graph import InvalidNode, Value


@operator("TfIdfVectorizer", takes=Takes.ITEMS)
def tf_idf_vectorizer(
    item: Item,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints = (),
    pool_strings: Texts = (),
    weights: Floats = (),
) -> Value:
    x, is_text = tensor(item), isinstance(item, Strings)
    counts_all, weighs = choice({"TF": (1, 0), "IDF": (0, 1), "TFIDF": (1, 1)}, mode, "mode")
    if not 1 <= min_gram_length <= max_gram_length or max_skip_count < 0:
        raise InvalidNode("its gram lengths must ascend from 1, and its skip count from 0")
    if not x.dtype.is_integer or not (pool_strings if is_text else pool_int64s):
        raise InvalidNode(f"it has no pool for {describe(item)}")
    pool = context().strings(pool_strings).numbers.array if is_text else pool_int64s
    vocabulary, spelled = np.unique(np.asarray(pool), return_inverse=True)
    rows = rows_of(x if x.rank else ops.reshape(x, (1,)), dtypes.i64)
    tokens, width = position_in(rows, vocabulary), max(ngram_indexes, default=0) + 1

    counts = ops.full((rows.shape[0], width + 1), 0, dtypes.i32)
    for grams, columns in _by_length(spelled, ngram_counts, ngram_indexes):
        if min_gram_length <= grams.shape[1] <= max_gram_length:
            skips = max_skip_count if grams.shape[1] > 1 else 0
            found = _matches(tokens, len(vocabulary), skips, grams, columns, width)
            ones = ops.full(found.shape, 1, dtypes.i32)
            counts = ops.scatter(counts, ones, [found], [0, None], ops.SUM)
    counts = ops.narrow(counts, 1, 0, width)
    scores = ops.convert(counts if counts_all else ops.minimum(counts, 1), dtypes.f32)
    if weighs and weights:
        same_length(ngram_indexes=ngram_indexes, weights=weights)
        by_column = filled((width,), 0, dtypes.f32)
        by_column[ngram_indexes] = weights
        scores = scores * ops.constant(by_column)
    return scores if x.rank == 2 else ops.reshape(scores, (width,))


def _by_length(pool: Array, starts: Ints, columns: Sequence[int]) -> Iterator[tuple[Array, Array]]:
    """The pool's n-grams of each length as a matrix, and the result's column for each."""
    seen = 0
    for length, (start, stop) in enumerate(pairwise([*starts, len(pool)]), 1):
        if not 0 <= start <= stop <= len(pool) or (stop - start) % length:
            raise InvalidNode(f"its ngram_counts do not cut its pool into {length}-grams")
        grams = pool[start:stop].reshape(-1, length)
        own = np.array(columns[seen : seen + len(grams)], np.int64)
        if len(own) < len(grams) or own.min(initial=0) < 0:
            raise InvalidNode("its ngram_indexes must give each n-gram a column")
        seen += len(grams)
        if len(grams):
            yield grams, own


def _matches(
    tokens: Value, unknown: int, skips: int, grams: Array, columns: Array, otherwise: int
) -> Value:
    """The column of the n-gram that starts at each position, for each number of skipped tokens."""
    rows, length = tokens.shape
    count = dims.minimum(skips + 1, dims.maximum(length, 1)) if skips else 1
    strides = ops.reshape(ops.iota(count) + 1, (count, 1))
    padded = ops.pad(tokens, (0, 0), (0, 1), unknown)
    found, prefixes = ops.broadcast(tokens, (rows, count, length), (0, 2)), grams[:, 0]
    for depth in range(1, grams.shape[1]):
        places = ops.minimum(ops.iota(length) + strides * depth, current().dims(length))
        edges, prefixes = np.unique(prefixes * (unknown + 1) + grams[:, depth], return_inverse=True)
        found = position_in(found * (unknown + 1) + ops.take(padded, places, 1), edges)
    return ops.reshape(look_up(found, prefixes, columns, otherwise), (rows, count * length))
