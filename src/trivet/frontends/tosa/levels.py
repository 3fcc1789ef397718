"""TOSA's levels: the limits within which an implementation must work."""

from __future__ import annotations

from typing import NamedTuple

from trivet.errors import ResourceError


class Level(NamedTuple):
    name: str
    rank: int
    kernel: int
    stride: int
    scale: int
    log2_size: int
    nesting: int
    list_size: int


LEVELS = {
    "8k": Level("8k", 6, 8192, 8192, 256, 31, 6, 64),
    "none": Level("none", 32, 2**31 - 1, 2**31 - 1, 2048, 63, 256, 256),
}
DEFAULT_LEVEL = "8k"


def level_named(name: str) -> Level:
    if not isinstance(name, str) or name.lower() not in LEVELS:
        raise ResourceError(f"TOSA has no level called {name!r}.\nFix: use '8k' or 'none'.")
    return LEVELS[name.lower()]
