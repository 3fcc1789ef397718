"""Turns a caller's strings and containers into numbers for a call, and back again after it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from trivet.errors import InputError
from trivet.runtime.arguments import as_array
from trivet.runtime.executable import TensorSpec

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from trivet.runtime.objects import Objects


def stand_in(spec: TensorSpec, given: Any) -> tuple[Any, tuple[int, ...]]:
    """An input after its checks, and the shape of the numbers that will stand for it.

    The handle of a sequence has an axis of 1 for each axis of its tensors, so that code is
    specialized on their rank just as on that of any input.
    """
    if spec.kind == "map":
        if not isinstance(given, Mapping):
            raise _wrong(spec, given, "a dict")
        return dict(given), ()
    if spec.kind == "tensor":
        array = _texts(spec, given) if spec.dtype == object else as_array(spec, given)
        return array, array.shape
    if not isinstance(given, list | tuple):
        raise _wrong(spec, given, "a list of arrays" if spec.kind == "sequence" else "a list")
    element = replace(spec, kind="tensor" if spec.kind == "sequence" else "map")
    items = [stand_in(element, item)[0] for item in given]
    rank = items[0].ndim if items and spec.kind == "sequence" else len(spec.shape or ())
    return items, (1,) * rank


def encode(spec: TensorSpec, checked: Any, shape: tuple[int, ...], objects: Objects) -> Any:
    from trivet.runtime.objects import Tensors

    if spec.kind == "tensor":
        return objects.numbers(checked.flat, checked.shape) if spec.dtype == object else checked
    if spec.kind == "sequence":
        element = replace(spec, kind="tensor")
        checked = [encode(element, item, item.shape, objects) for item in checked]
    return objects.keep(checked if spec.kind == "map" else Tensors(checked)).reshape(shape)


def decode(spec: TensorSpec, result: NDArray[Any], objects: Objects) -> Any:
    if spec.kind == "absent":
        return None
    if spec.kind == "tensor":
        return objects.texts(result) if spec.dtype == object else result
    items = objects[result].copy()
    if spec.kind != "sequence":
        return items
    return [objects.texts(item) if spec.dtype == object else item.copy() for item in items]


def _texts(spec: TensorSpec, given: Any) -> NDArray[np.object_]:
    try:
        array = np.array(given, object)
        array.flat[:] = [x.decode() if isinstance(x, bytes) else x for x in array.flat]
    except ValueError as error:
        raise InputError(
            f"input {spec.name!r} is not an array of strings: {error}.\n"
            f"Fix: pass an array of str, or of bytes in UTF-8."
        ) from None
    for element in array.flat:
        if not isinstance(element, str):
            raise _wrong(spec, element, "strings")
    return array


def _wrong(spec: TensorSpec, found: Any, wanted: str) -> InputError:
    return InputError(
        f"input {spec.name!r} has a {type(found).__name__} where it must have {wanted}.\n"
        f"Fix: pass {spec}."
    )
