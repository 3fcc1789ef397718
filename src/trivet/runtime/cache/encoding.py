"""Writes plain data in the form that `decoding` reads."""

from __future__ import annotations

import json
from dataclasses import fields, is_dataclass
from types import FunctionType
from typing import Any

import numpy as np

from trivet.runtime.cache.decoding import RUNTIME, defined


def encode(value: Any) -> bytes:
    """Raises `ValueError` for what is not plain data."""
    data = bytearray()

    def tagged(tag: str, items: Any) -> dict[str, list[Any]]:
        return {tag: list(map(plain, items))}

    def plain(item: Any) -> Any:
        kind = type(item)
        if item is None or isinstance(item, str | int | float):
            return item
        if kind is list:
            return list(map(plain, item))
        if kind is tuple:
            return tagged("tuple", item)
        if kind is dict:
            return tagged("dict", (part for pair in item.items() for part in pair))
        if kind is frozenset:
            return tagged("frozenset", sorted(item, key=repr))
        if kind is bytes:
            data.extend(item)
            return {"bytes": [len(data) - len(item), len(data)]}
        if isinstance(item, np.integer | np.bool_):
            return item.item()
        if isinstance(item, np.dtype):
            return {"dtype": [item.name]}
        if kind is np.ndarray and item.dtype != object:
            return tagged("array", (item.dtype, item.shape, item.tobytes()))
        if kind is FunctionType:
            return {"function": [_name(item, record=False)]}
        name = _name(kind, record=True)
        if is_dataclass(item):
            return tagged(name, (getattr(item, field.name) for field in fields(item)))
        return tagged(name, item)

    return json.dumps(plain(value), separators=(",", ":")).encode() + b"\n" + data


def _name(item: Any, *, record: bool) -> str:
    name = f"{item.__module__.removeprefix(RUNTIME)}.{item.__qualname__}"
    if defined(name, record=record) is not item:
        raise ValueError(f"{item!r} cannot be stored")
    return name
