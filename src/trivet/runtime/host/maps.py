"""Turns dicts into tensors, and rows of scores into dicts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from trivet.errors import InputError
from trivet.runtime.host.steps import Arrays
from trivet.runtime.host.text import Array
from trivet.runtime.objects import Objects, Tensors

_BYTES_PER_ENTRY = 64


def from_rows(objects: Objects, rows: Array, *, keys: Sequence[int | str]) -> Arrays:
    objects.charge(_BYTES_PER_ENTRY * (rows.size + 3 * len(rows)))
    return [objects.keep(Tensors([dict(zip(keys, row, strict=True)) for row in rows.tolist()]))]


def at_keys(objects: Objects, handle: Array, *, keys: Sequence[int | str], dtype: str) -> Arrays:
    """The value of each key, which is 0 or an empty string where the dict has none."""
    given = _checked(objects[handle], str if keys and isinstance(keys[0], str) else int)
    blank = "" if dtype == "object" else 0
    return [_array(objects, [given.get(key, blank) for key in keys], dtype)]


def entries(objects: Objects, handle: Array, *, dtype: str) -> Arrays:
    """The integer keys in ascending order, and their values."""
    given = _checked(objects[handle], int)
    keys = sorted(given)
    return [_array(objects, keys, "int64"), _array(objects, [given[key] for key in keys], dtype)]


def places(objects: Objects, keys: Array, *, count: int) -> Arrays:
    """Where each number below `count` is among ascending keys, from 1. If it is not there, 0."""
    if keys.min(initial=0) < 0:
        raise InputError(f"a dict has the key {keys[0]}.\nFix: pass keys that are not negative.")
    found, kept = np.zeros(count, np.int64), keys[keys < count]
    found[kept] = np.arange(len(kept)) + 1
    return [found]


def _checked(given: dict[Any, Any], kind: type) -> dict[Any, Any]:
    for key in given:
        if not isinstance(key, (int, np.integer) if kind is int else kind):
            raise InputError(
                f"a dict has the key {key!r}.\nFix: pass keys of type {kind.__name__}."
            )
    return given


def _array(objects: Objects, values: Sequence[Any], dtype: str) -> Array:
    kind = str if dtype == "object" else int | float | np.number
    for value in values:
        if not isinstance(value, kind):
            wanted = "str" if kind is str else dtype
            raise InputError(f"a dict has the value {value!r}.\nFix: pass values of type {wanted}.")
    if kind is str:
        return objects.numbers(values, (len(values),))
    try:
        return np.array(values, dtype)
    except (OverflowError, ValueError) as error:
        raise InputError(
            f"a dict has a number that {dtype} cannot hold: {error}.\nFix: pass one that it can."
        ) from None
