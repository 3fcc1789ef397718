"""What a target allows one kernel."""

from __future__ import annotations

from typing import NamedTuple

from trivet.ir.dtypes import DType
from trivet.kir import semantics


class Limits(NamedTuple):
    target: str
    lanes: int
    shared_bytes: int
    """Of a workgroup."""
    local_bytes: int | None = None
    """Of a lane. None if there is no limit, and their number may follow from the scalars."""
    buffers: int | None = None
    buffer_bytes: int | None = None
    dtypes: frozenset[DType] = semantics.ANY
    vectors: bool = True
    """Whether a value may have several elements."""
