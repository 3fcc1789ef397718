"""The array API's namespace for traced arrays. It is NumPy's, but makes traced arrays."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from trivet.frontends.trace import dispatch
from trivet.frontends.trace.places import located


def __getattr__(name: str) -> Any:
    item = getattr(np, name) if not name.startswith("_") or "array" in name else None
    if item is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if not callable(item) or item not in dispatch.FUNCTIONS:
        return item

    @located
    @functools.wraps(item)
    def call(*args: Any, **kwargs: Any) -> Any:
        return dispatch.call_function(item, args, kwargs)

    return call
