"""Finds the elements of a tensor among keys that are known when the model is imported."""

from __future__ import annotations

import numpy as np

from trivet import ops
from trivet.ir import dtypes
from trivet.ir.dtypes import Array
from trivet.ir.graph import Value

_SLOTS_PER_KEY = 8
"""Integers that lie this close together get a table with a slot for each, and need no search."""


def look_up(x: Value, keys: Array, values: Array, default: Array | float) -> Value:
    """The value of each element's key. The last of equal keys counts, and NaN equals NaN."""
    assert keys.shape == values.shape == (len(keys),)
    otherwise = ops.constant(np.asarray(default, values.dtype))
    keys, last = np.unique(keys.astype(x.dtype.numpy)[::-1], return_index=True)
    values = values[::-1][last]
    if len(keys) and np.isnan(keys[-1]):
        otherwise = ops.select(ops.is_nan(x), ops.constant(values[-1]), otherwise)
        keys, values = keys[:-1], values[:-1]
    if not len(keys):
        return ops.broadcast_to(otherwise, x.shape)
    if x.dtype in dtypes.SIGNED and int(keys[-1]) - int(keys[0]) < _SLOTS_PER_KEY * len(keys):
        low, high = int(keys[0]), int(keys[-1])
        table = np.full(high - low + 1, default, values.dtype)
        table[keys.astype(np.int64) - low] = values
        inside = ops.clamp(x, low, high)
        found = pick(table, ops.convert(inside, dtypes.i64) - low)
        return ops.select(ops.equal(inside, x), found, otherwise)
    ascending = ops.constant(keys)
    place = _last_at_most(x, ascending, len(keys))
    return ops.select(ops.equal(ops.take(ascending, place, 0), x), pick(values, place), otherwise)


def position_in(x: Value, keys: Array) -> Value:
    """Where each element is among the keys, as i64. For one that is not, their number."""
    return look_up(x, keys, np.arange(len(keys), dtype=np.int64), len(keys))


def pick(table: Array, positions: Value) -> Value:
    return ops.take(ops.constant(table), positions, 0)


def _last_at_most(x: Value, keys: Value, left: int) -> Value:
    """A binary search of `left` ascending keys that takes the same steps for every element."""
    place = ops.full(x.shape, 0, dtypes.i32)
    while left > 1:
        further = place + left // 2
        place = ops.select(ops.less_equal(ops.take(keys, further, 0), x), further, place)
        left -= left // 2
    return place
