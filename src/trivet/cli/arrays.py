"""Inputs from .npy and .npz files, and outputs to an .npz file."""

from __future__ import annotations

import io
import json
import os
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from trivet import InputError, ResourceError, TensorSpec
from trivet.runtime.executable import Signature

Arrays = dict[str, NDArray[Any]]

_MAGIC = (b"\x93NUMPY", b"PK")
_HEAD = 32
_UNKNOWN_FLOAT = b"'descr': '<f1'"
"""What `np.save` writes for float8_e5m2, and `np.load` refuses."""
_REGISTERED = 2
"""`dtype.isbuiltin` for narrow floats and the like, which the file format holds as raw bytes."""


def read(arguments: Sequence[str], signature: Signature) -> dict[str, Any]:
    """The inputs that `-i` names. A model's only input may go without its name."""
    feeds: dict[str, Any] = {}
    specs = {spec.name: spec for spec in signature.inputs + signature.defaults}
    for argument in arguments:
        for name, item in _named(argument, specs, signature.inputs).items():
            if name in feeds:
                raise InputError(f"input {name!r} is given twice.\nFix: give it once.")
            feeds[name] = _typed(item, specs[name].dtype) if name in specs else item
    return feeds


def is_narrow(dtype: np.dtype[Any]) -> bool:
    return dtype.isbuiltin == _REGISTERED


def shape_of(item: Any) -> tuple[int, ...]:
    """For a sequence or a map, its length."""
    return item.shape if isinstance(item, np.ndarray) else () if item is None else (len(item),)


def flattened(name: str, item: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    """An input or output as arrays that need no pickle. A sequence's are `name/0` and so on."""
    if isinstance(item, np.ndarray):
        yield name, item.astype(str) if item.dtype == object else item
    elif isinstance(item, list) and all(isinstance(entry, np.ndarray) for entry in item):
        for position, entry in enumerate(item):
            yield from flattened(f"{name}/{position}", entry)
    elif item is not None:
        yield name, np.array(json.dumps(item, default=lambda number: number.tolist()))


def write(path: str, outputs: Mapping[str, Any]) -> None:
    """As `np.savez`, which would take the names `file` and `allow_pickle` for its own."""
    arrays = [pair for name, item in outputs.items() for pair in flattened(name, item)]
    names = Counter(name for name, _ in arrays)
    for name, uses in names.items():
        if uses > 1 or "\0" in name or f"{name}.npy" in names:
            raise ResourceError(
                f"an .npz file cannot keep output {name!r} under that name.\n"
                f"Fix: rename it in the model, or run the model from Python."
            )
    try:
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in arrays:
                raw = is_narrow(array.dtype)
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array.view(f"V{array.itemsize}") if raw else array)
    except OSError as error:
        raise ResourceError(
            f"{path!r} cannot be written: {error.strerror}.\nFix: give -o another path."
        ) from None


def _typed(item: Any, wanted: np.dtype[Any]) -> Any:
    """Files cannot name a narrow dtype, so they hold its bits, or its values in a wider one."""
    if isinstance(item, list):
        return [_typed(entry, wanted) for entry in item]
    if not isinstance(item, np.ndarray) or not is_narrow(wanted):
        return item
    bits, numbers = ("V", "iu") if "int" in wanted.name else ("Viu", "f")
    if item.dtype.kind in bits and item.itemsize == wanted.itemsize:
        return item.astype(item.dtype.newbyteorder("="), copy=False).view(wanted)
    if item.dtype.kind in numbers:
        with np.errstate(all="ignore"):
            typed = item.astype(wanted)
            if np.array_equal(typed.astype(float), item, equal_nan=True):
                return typed
    return item


def _named(
    argument: str, specs: Mapping[str, TensorSpec], inputs: Sequence[TensorSpec]
) -> dict[str, Any]:
    name, path, names = None, argument, [spec.name for spec in inputs]
    if "=" in argument and not os.path.lexists(argument):
        known = (name for name in specs if argument.startswith(f"{name}="))
        name = max(known, key=len, default=argument.partition("=")[0])
        path = argument[len(name) + 1 :]
    content = _load(path)
    if isinstance(content, dict):
        if name is None:
            return content
        if name in specs and specs[name].kind == "sequence":
            return {name: list(content.values())}
        if name in specs and specs[name].kind == "map":
            return {name: _map(path, content)}
        raise InputError(f"{path!r} names its own arrays.\nFix: pass it as -i {path}.")
    if name is None and len(names) != 1:
        raise InputError(
            f"{path!r} holds one array, and the model's inputs are {list(names)}.\n"
            f"Fix: say which it is, as -i NAME={path}."
        )
    return {names[0] if name is None else name: content}


def _map(path: str, content: Arrays) -> dict[Any, Any]:
    keys, values = (content.get(part, np.empty(())) for part in ("keys", "values"))
    if keys.ndim != 1 or keys.shape != values.shape:
        raise InputError(
            f"{path!r} is given for a map, but does not hold one.\n"
            f"Fix: write it with np.savez(path, keys=[...], values=[...]), of equal lengths."
        )
    return dict(zip(keys.tolist(), values.tolist(), strict=True))


def _array(file: IO[bytes]) -> NDArray[Any]:
    start = file.read(_HEAD)
    file.seek(0)
    if _UNKNOWN_FLOAT in start:
        file = io.BytesIO(file.read().replace(_UNKNOWN_FLOAT, b"'descr': '|V1'", 1))
    return np.lib.format.read_array(file, allow_pickle=False)


def _load(path: str) -> NDArray[Any] | Arrays:
    try:
        with Path(os.path.expanduser(path)).open("rb") as file:  # noqa: PTH111 (Path's can raise)
            if not file.peek().startswith(_MAGIC):
                raise ValueError("it is not an .npy or .npz file")
            if not file.peek().startswith(b"PK"):
                return _array(file)
            with zipfile.ZipFile(file) as archive:
                return {x.removesuffix(".npy"): _array(archive.open(x)) for x in archive.namelist()}
    except OSError as error:
        reason, fix = error.strerror or str(error), "check the path"
    except Exception as error:  # damage surfaces from zipfile, zlib, ast or NumPy itself
        pickled = "allow_pickle" in str(error)
        reason = "it holds pickled objects, which can run code" if pickled else str(error)
        fix = "write arrays of numbers or of dtype str to it, with np.save or np.savez"
    raise InputError(f"{path!r} cannot be read: {reason.rstrip('.')}.\nFix: {fix}.")
