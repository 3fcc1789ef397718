"""Sizes and elements for the property tests to draw."""

import ml_dtypes
import numpy as np

from trivet.ir import dtypes

SMALL = (1, 2, 3, 5, 6, 7)
VECTOR_EDGES = (4, 8, 11, 12, 13, 15, 16, 17, 31, 32, 33)
TILE_EDGES = (47, 48, 49, 63, 64, 65)
BLOCK_EDGES = (255, 256, 257, 521)
SUM_EDGES = (4095, 4096, 4097, 8209)


def in_order(some):
    return sorted(some, key=lambda dtype: dtype.name)


DTYPES = in_order(dtypes.ANY)


def conversions(dtype):
    """The types to convert to. A compact one is widened first, so a few stand for the others."""
    return [dtypes.boolean, dtypes.f32, dtypes.i64] if dtype in dtypes.COMPACT else DTYPES


def every_value(dtype):
    return np.arange(2**dtype.bits).astype(dtype.stored.numpy).view(dtype.numpy)


def edges(dtype):
    """The values of a type at which code tends to go wrong."""
    if dtype is dtypes.boolean:
        return np.array([False, True])
    if dtype.is_integer:
        low, high, bits = dtype.lowest, dtype.highest, dtype.bits
        found = [0, 1, -1, 2, -2, 3, 7, -7, bits - 1, bits, low, low + 1, high, high - 1, 100]
        ties = [2**11 + 1, 2**24 + 1, 2**24 + 2**16 + 1, 2**53 + 1, 2**62 + 2**54 + 1, 65520]
        return np.array([n for n in found + ties if low <= n <= high], dtype.numpy)
    info = ml_dtypes.finfo(dtype.numpy)
    tiny, least = float(info.tiny), float(info.smallest_subnormal)
    found = [0, 1, 0.5, 1.5, 2.5, np.inf, float(info.max), tiny, least, tiny - least, 0.1, 88.5]
    found += [128, 256, 2.0**31, 2.0**32, 2.0**63, 2.0**64, 1 + 2.0**-8 + 2.0**-40, 65520]
    with np.errstate(over="ignore"):
        return np.array([np.nan, *found, *(-float(x) for x in found)]).astype(dtype.numpy)


def ordinary(rng, dtype, shape):
    if dtype.is_float:
        return np.asarray(rng.standard_normal(shape)).astype(dtype.numpy)
    low, high = (0, 2) if dtype is dtypes.boolean else (-9 * dtype.is_signed, 10)
    return np.asarray(rng.integers(low, high, shape)).astype(dtype.numpy)


def special(rng, dtype, shape):
    """Ordinary elements with edges among them: at times so few that most rows stay finite."""
    array = ordinary(rng, dtype, shape)
    share = rng.choice([0.5, 0.05, 2 / max(array.size, 4)])
    return np.where(rng.random(shape) < share, rng.choice(edges(dtype), shape), array)


def combinations(dtype, count):
    """`count` vectors that hold every combination of edges between them."""
    return [x.ravel() for x in np.meshgrid(*[edges(dtype)] * count)]
