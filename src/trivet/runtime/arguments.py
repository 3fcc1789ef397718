"""Checks a call's inputs against the model's, and says what is wrong with them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any

import numpy as np

from trivet.errors import InputError, ResourceError
from trivet.runtime.executable import TensorSpec

if TYPE_CHECKING:
    from numpy.typing import NDArray

Shapes = Mapping[str, tuple[int, ...]]
_MOST_LISTED = 100
_READABLE = 0x101
"""NumPy's flags for an array that is C-contiguous and aligned."""


def as_they_are(
    dtypes: Mapping[str, np.dtype[Any]], feeds: Mapping[str, Any]
) -> tuple[dict[str, Any], Shapes] | None:
    """The inputs in order and their shapes, if they are just these and kernels can read them."""
    if type(feeds) is not dict or len(feeds) != len(dtypes):
        return None
    inputs, shapes = {}, {}
    for name, dtype in dtypes.items():
        x = feeds.get(name)
        if type(x) is not np.ndarray or x.dtype != dtype or ~x.flags.num & _READABLE:
            return None
        inputs[name], shapes[name] = x, x.shape
    return inputs, shapes


def check_states(specs: Sequence[TensorSpec], feeds: Mapping[str, Any], states: Set[str]) -> None:
    """Inputs that are updated in place must be fit for that as they are."""
    for spec in (spec for spec in specs if spec.name in states):
        array = feeds[spec.name]
        if type(array) is not np.ndarray or array.dtype != spec.dtype or not array.flags.carray:
            raise InputError(
                f"input {spec.name!r} is a state that is updated in place, so it must be a "
                f"writable, contiguous and aligned array of {spec.dtype}.\n"
                f"Fix: pass np.array(x, '{spec.dtype}', order='C'), and keep that array."
            )
        for name, other in feeds.items():
            if name != spec.name and np.may_share_memory(array, other):
                raise InputError(
                    f"input {spec.name!r} is updated in place, but shares memory with "
                    f"{name!r}.\nFix: pass a copy for one of them."
                )


def check_names(specs: Sequence[TensorSpec], given: Mapping[str, Any]) -> None:
    names = [spec.name for spec in specs]
    if not isinstance(given, Mapping):
        raise InputError(
            f"inputs are given by name, not as a {type(given).__name__}.\n"
            f"Fix: pass a dict with the keys {_listed(names[:_MOST_LISTED])}."
        )
    missing = [spec for spec in specs if spec.name not in given and not spec.optional]
    if unknown := [name for name in given if name not in names]:
        likely = [name for name in names if name not in given]
        raise unknown_name("input", unknown[0], names[:_MOST_LISTED], likely)
    if missing:
        raise InputError(
            f"the model needs {_listed(spec.name for spec in missing)}, which this call lacks.\n"
            f"Fix: also pass {'; '.join(map(str, missing))}."
        )


def unknown_name(
    kind: str, name: object, names: Sequence[str], likely: Sequence[str]
) -> InputError:
    import difflib

    close = difflib.get_close_matches(str(name), likely, n=1)
    fix = f"did you mean {close[0]!r}?" if close else "use one of those names, or leave it out."
    return InputError(
        f"the model has no {kind} {name!r}. Its {kind}s are {_listed(names) or 'none'}.\nFix: {fix}"
    )


def check_shapes(specs: Sequence[TensorSpec], shapes: Shapes) -> None:
    """Holds shapes to the ranks and fixed axes that the model declares."""
    for spec in specs:
        if spec.shape is None or spec.kind != "tensor" or spec.name not in shapes:
            continue
        shape, declared = shapes[spec.name], f"({', '.join(map(str, spec.shape))})"
        if len(shape) != len(spec.shape):
            unbatched = len(shape) == len(spec.shape) - 1
            raise InputError(
                f"input {spec.name!r} has shape {shape}, but must have {len(spec.shape)} axes: "
                f"{declared}.\nFix: reshape it"
                + (", for example with x[None] for a batch of one." if unbatched else ".")
            )
        for axis, (size, wanted) in enumerate(zip(shape, spec.shape, strict=True)):
            if isinstance(wanted, int) and size != wanted:
                raise InputError(
                    f"input {spec.name!r} has shape {shape}, but its axis {axis} must be {wanted}."
                    f"\nFix: pass an array of shape {declared}."
                )


def breach(subject: str, relation: str, left: int, right: int) -> str:
    if relation == ">=":
        return f"{subject} is {right}, but must be at least {left}"
    return f"{subject} is {left}, but must be {'at most ' * (relation == '<=')}{right}"


def as_array(spec: TensorSpec, given: Any) -> NDArray[Any]:
    """An array that kernels can read: contiguous, aligned and of the declared dtype."""
    if type(given) is np.ndarray and given.dtype == spec.dtype and given.flags.carray:
        return given
    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"input {spec.name!r} is not an array: {error}\n"
            f"Fix: pass a NumPy array of {spec.dtype}."
        ) from None
    untyped = isinstance(given, list | tuple | int | float) and not isinstance(given, np.generic)
    if untyped and array.dtype.kind in "biuf":  # Python's numbers have no dtype of their own
        with np.errstate(all="ignore"):
            typed = array.astype(spec.dtype)
        array = typed if spec.dtype.kind not in "biu" or (typed == array).all() else array
    if not np.can_cast(array.dtype, spec.dtype, "equiv"):  # which allows another byte order
        raise InputError(
            f"input {spec.name!r} has dtype {array.dtype}, but must be {spec.dtype}.\n"
            f"Fix: convert it with np.asarray(x).astype('{spec.dtype}')."
        )
    try:
        return np.require(array, spec.dtype, ["C", "A"])
    except MemoryError:
        raise ResourceError(
            f"input {spec.name!r} needs a contiguous copy of {array.nbytes:,} bytes, which could "
            f"not be allocated.\nFix: pass a smaller array."
        ) from None


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
