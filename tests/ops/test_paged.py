"""Attention over pages is attention, whatever lies in the pages that it does not see."""

import numpy as np
import pytest
from support.oracles import assert_same_bits
from toy_graphs import FREE, Toy, floats

import trivet
from trivet import ops
from trivet.ir import dtypes
from trivet.ops.paged import cache_types, remember

HEADS, SHARERS, DEPTH, PAGES, LENGTH = 2, 3, 24, 30, 300
NUMBERS = (dtypes.i32, (FREE,))


def layer(window, dtype):
    def step(q, k, v, keys, values, positions, owners, tables):
        place = positions, owners, tables
        caches = remember((keys, values), k, v, place)
        return ops.paged_attention(q, caches, place, scale=0.3, window=window), *caches

    new = floats(FREE, HEADS, DEPTH)
    types = cache_types(PAGES, HEADS, DEPTH, dtype)
    inputs = floats(FREE, HEADS, SHARERS, DEPTH), new, new, *((x.dtype, x.shape) for x in types)
    toy = Toy(step, *inputs, NUMBERS, NUMBERS, (dtypes.i32, (FREE, FREE)), states={1: 3, 2: 4})
    return toy, types


def in_chunks(model, types, arrays, chunk, tables=None):
    caches = {
        n: np.full(x.shape, np.nan, x.dtype.numpy)
        for n, x in zip(("keys", "values"), types, strict=True)
    }
    if tables is None:
        tables = np.random.default_rng(chunk).permutation(PAGES)[None, :20].astype(np.int32)
    parts = []
    for start in range(0, LENGTH, chunk):
        at = np.arange(start, min(start + chunk, LENGTH), dtype=np.int32)
        feeds = {name: x[at] for name, x in zip("qkv", arrays, strict=True)} | caches
        parts.append(model.run(feeds | {"positions": at, "owners": 0 * at, "tables": tables})["y0"])
    return np.concatenate(parts)


def drawn():
    rng = np.random.default_rng(0)
    shapes = (HEADS, SHARERS), (HEADS,), (HEADS,)
    return [rng.standard_normal((LENGTH, *x, DEPTH)).astype("f2").astype("f4") for x in shapes]


@pytest.mark.parametrize(("window", "dtype"), [(0, dtypes.f32), (37, dtypes.f16)])
def test_chunks_of_any_size_give_the_same_bits(window, dtype):
    (toy, types), (q, k, v) = layer(window, dtype), (arrays := drawn())
    model = toy.model()
    whole = in_chunks(model, types, arrays, LENGTH)
    for chunk in (1, 7):
        assert_same_bits(in_chunks(model, types, arrays, chunk), whole)
    back = np.subtract.outer(np.arange(LENGTH), np.arange(LENGTH))[:, None, None]
    weights = (
        np.exp(np.einsum("thgd,shd->thgs", q, k) * 0.3) * (back >= 0) * (back < (window or LENGTH))
    )
    wanted = np.einsum("thgs,shd->thgd", weights / weights.sum(-1, keepdims=True), v)
    for found in (whole, in_chunks(toy.model("reference"), types, arrays, 100)):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize("tables", [np.full((1, 20), PAGES), np.zeros((1, 2))])
def test_a_page_that_does_not_exist_is_an_error(tables):
    toy, types = layer(0, dtypes.f32)
    with pytest.raises(trivet.InputError, match="is outside"):
        in_chunks(toy.model(), types, drawn(), LENGTH, tables.astype(np.int32))
