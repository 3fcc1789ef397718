"""Inputs from .npy and .npz files, and outputs to an .npz file."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trivet import InputError, ResourceError, TensorSpec

Arrays = dict[str, NDArray[Any]]

_MAGIC = (b"\x93NUMPY", b"PK")
_REGISTERED = 2
"""`dtype.isbuiltin` for narrow floats and the like, which the file format holds as raw bytes."""


def read(arguments: Sequence[str], specs: Sequence[TensorSpec]) -> Arrays:
    """The arrays that `-i` names. A model's only input may go without its name."""
    feeds: Arrays = {}
    dtypes = {spec.name: spec.dtype for spec in specs}
    for argument in arguments:
        for name, array in _named(argument, list(dtypes)).items():
            if name in feeds:
                raise InputError(f"input {name!r} is given twice.\nFix: give it once.")
            wanted = dtypes.get(name, array.dtype)
            raw = wanted.isbuiltin == _REGISTERED and array.dtype == f"V{wanted.itemsize}"
            feeds[name] = array.view(wanted) if raw else array
    return feeds


def write(path: str, arrays: Mapping[str, NDArray[Any]]) -> None:
    """As `np.savez`, which would take the names `file` and `allow_pickle` for its own."""
    for name in arrays:
        if "\0" in name or f"{name}.npy" in arrays:
            raise ResourceError(
                f"an .npz file cannot keep output {name!r} under that name.\n"
                f"Fix: rename it in the model, or run the model from Python."
            )
    try:
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in arrays.items():
                raw = array.dtype.isbuiltin == _REGISTERED
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array.view(f"V{array.itemsize}") if raw else array)
    except OSError as error:
        raise ResourceError(
            f"{path!r} cannot be written: {error.strerror}.\nFix: give -o another path."
        ) from None


def _named(argument: str, names: Sequence[str]) -> Arrays:
    name, path = None, argument
    if "=" in argument and not os.path.lexists(argument):
        known = (name for name in names if argument.startswith(f"{name}="))
        name = max(known, key=len, default=argument.partition("=")[0])
        path = argument[len(name) + 1 :]
    content = _load(path)
    if isinstance(content, dict):
        if name is not None:
            raise InputError(f"{path!r} names its own arrays.\nFix: pass it as -i {path}.")
        return content
    if name is None and len(names) != 1:
        raise InputError(
            f"{path!r} holds one array, and the model's inputs are {list(names)}.\n"
            f"Fix: say which it is, as -i NAME={path}."
        )
    return {names[0] if name is None else name: content}


def _load(path: str) -> NDArray[Any] | Arrays:
    try:
        with Path(os.path.expanduser(path)).open("rb") as file:  # noqa: PTH111 (Path's can raise)
            if not file.peek().startswith(_MAGIC):
                raise ValueError("it is not an .npy or .npz file")
            content = np.load(file, allow_pickle=False)
            if isinstance(content, np.ndarray):
                return content
            return {name: np.asarray(content[name]) for name in content.files}
    except OSError as error:
        reason, fix = error.strerror or str(error), "check the path"
    except Exception as error:  # damage surfaces from zipfile, zlib, ast or NumPy itself
        pickled = "allow_pickle" in str(error)
        reason = "it holds pickled objects, which can run code" if pickled else str(error)
        fix = "write numeric arrays to it with np.save or np.savez"
    raise InputError(f"{path!r} cannot be read: {reason.rstrip('.')}.\nFix: {fix}.")
