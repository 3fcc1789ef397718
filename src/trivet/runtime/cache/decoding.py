"""Reads plain data back: JSON, and after it the bytes that it points into.

An object in the JSON has one key, which says what its list stands for. It can name only the
records and host functions below, so reading runs nothing else and imports nothing else.
"""

from __future__ import annotations

import importlib
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from trivet.errors import ResourceError

RUNTIME = "trivet.runtime."
RECORDS = ("description", "executable", "packing", "report")
"""The modules whose records may be stored."""
HOST = "host."


def decode(content: bytes) -> Any:
    text, _, data = content.partition(b"\n")
    makers: dict[str, Callable[..., Any]] = {
        "tuple": lambda *items: items,
        "dict": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
        "frozenset": lambda *items: frozenset(items),
        "bytes": lambda start, end: data[start:end],
        "dtype": _dtype,
        "array": lambda dtype, shape, held: np.frombuffer(held, dtype).reshape(shape).copy(),
        "function": lambda name: defined(name, record=False),
    }

    def make(tagged: dict[str, list[Any]]) -> Any:
        ((tag, items),) = tagged.items()
        if tag not in makers:
            makers[tag] = defined(tag, record=True)
        return makers[tag](*items)

    return json.loads(text, object_hook=make)


def defined(name: str, *, record: bool) -> Any:
    """A record's class or a host step's function, by its name within the runtime."""
    module, _, own = name.rpartition(".")
    hosted = module.startswith(HOST) and module.removeprefix(HOST).isidentifier()
    if module in RECORDS if record else hosted:
        found = getattr(importlib.import_module(RUNTIME + module), own, None)
        made_here = getattr(found, "__module__", None) == RUNTIME + module
        if made_here and isinstance(found, type) == record:
            return found
    raise ValueError(f"{name!r} cannot be stored")


def _dtype(name: str) -> np.dtype[Any]:
    if name in np.sctypeDict:
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError as error:
        raise ResourceError(
            f"the model's {name} needs ml_dtypes, which cannot be imported ({error}).\n"
            f"Fix: pip install ml-dtypes"
        ) from None
    narrow: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(narrow)
