"""Sequences of tensors whose length is not known until the model runs."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trivet.errors import InputError
from trivet.runtime.host.steps import Arrays
from trivet.runtime.objects import Objects, Tensors

Array = NDArray[Any]


def construct(objects: Objects, *tensors: Array) -> Arrays:
    return [objects.keep(Tensors([x.copy() for x in tensors]), sum(x.nbytes for x in tensors))]


def length(objects: Objects, sequence: Array) -> Arrays:
    return [np.array(len(objects[sequence]), np.int64)]


def at(objects: Objects, sequence: Array, position: Array) -> Arrays:
    items = objects[sequence]
    return [items[_position(position.item(), len(items), len(items) - 1)]]


def insert(objects: Objects, sequence: Array, tensor: Array, *position: Array) -> Arrays:
    items = objects[sequence]
    place = _position(position[0].item(), len(items), len(items)) if position else len(items)
    if place == len(items):
        return [objects.keep(items.appended(tensor.copy()), tensor.nbytes)]
    changed = items.copy()
    changed.insert(place, tensor.copy())
    return [objects.keep(Tensors(changed), tensor.nbytes + 8 * len(changed))]


def erase(objects: Objects, sequence: Array, position: Array) -> Arrays:
    items = objects[sequence].copy()
    del items[_position(position.item(), len(items), len(items) - 1)]
    return [objects.keep(Tensors(items), 8 * len(items))]


def split(objects: Objects, x: Array, lengths: Array, *, axis: int, keep: bool) -> Arrays:
    size = x.shape[axis]
    if lengths.min(initial=1) < (0 if lengths.ndim else 1) or (
        lengths.ndim and sum(lengths.tolist()) != size
    ):
        raise InputError(
            f"an axis of {size} cannot be split into lengths of {lengths.tolist()}.\n"
            f"Fix: give one positive length, or lengths that add up to {size}."
        )
    stops = np.cumsum(lengths) if lengths.ndim else np.arange(0, size, int(lengths)) + lengths
    objects.charge(x.nbytes + 128 * len(stops))
    parts = np.split(x.copy(), stops, axis)[:-1]
    return [objects.keep(Tensors(parts if keep else [part.squeeze(axis) for part in parts]))]


def concatenate(objects: Objects, sequence: Array, *, axis: int, stack: bool) -> Arrays:
    items = objects[sequence].copy()
    try:
        return [np.stack(items, axis) if stack else np.concatenate(items, axis)]
    except ValueError:
        shapes = list(dict.fromkeys(item.shape for item in items))[:8]
        raise InputError(
            f"tensors of the shapes {shapes} cannot be joined along axis {axis}.\n"
            f"Fix: give the sequence at least one tensor, and the same other axes to all."
        ) from None


def _position(position: int, count: int, last: int) -> int:
    if not -count <= position <= last:
        raise InputError(
            f"position {position} is outside a sequence of {count} tensors.\n"
            f"Fix: use a position from {-count} to {last}."
        )
    return position + count if position < 0 else position
