"""Draws scatters, running totals and sorts."""

from support import data
from support.data import SMALL, VECTOR_EDGES
from trivet import ops
from trivet.ir import dims, dtypes
from trivet.ir.dtypes import i64

MEDIUM = (*SMALL, *VECTOR_EDGES)
NUMBERS = data.in_order(dtypes.NUMBER)
MONOIDS = (ops.SUM, ops.PRODUCT, ops.MAX, ops.MIN)


def scatter(s):
    by = s.pick((None, None, *MONOIDS))
    dtype = s.pick(NUMBERS if by else data.DTYPES)
    shape = [s.size(MEDIUM) for _ in range(s.pick((1, 2, 3)))]
    axes = [axis for axis in range(len(shape)) if s.chance(0.6)]
    for _ in range(s.pick((1, 2))):
        axes.insert(s.pick(range(len(axes) + 1)), None)
    whole = [s.pick(SMALL) if axis is None else shape[axis] + s.pick((0, 2)) for axis in axes]

    def positions(extent):
        repeated = [1 if s.chance(0.3) else size for size in shape]
        return s.tensor(i64, repeated, lambda rng, actual, _: rng.integers(-extent, extent, actual))

    found = [positions(size) for size, axis in zip(whole, axes, strict=True) if axis is None]
    return ops.scatter(s.tensor(dtype, whole), s.tensor(dtype, shape), found, axes, by)


def cumulate(s):
    x = s.tensor(s.pick(NUMBERS), [s.size(MEDIUM) for _ in range(s.pick((1, 2, 3)))])
    return -ops.cumulate(-x, s.pick(MONOIDS), s.pick(range(x.rank)))


def argsort(s):
    shape = [s.size(SMALL), s.size((*MEDIUM, 300))][:: s.pick((1, -1))]
    axis = s.pick((0, 1))
    count = dims.minimum(s.size(SMALL), shape[axis]) if s.chance(0.5) else None
    return ops.argsort(s.tensor(s.pick(data.DTYPES), shape), axis, s.chance(0.5), count) + 1
