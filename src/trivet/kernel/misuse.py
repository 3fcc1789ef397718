"""Checks what users pass while they build a kernel, and words the error with their line."""

from __future__ import annotations

import linecache
import re
import reprlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from trivet.errors import ModelError
from trivet.frontends.trace.places import user_frame
from trivet.ir import dtypes
from trivet.ir.dtypes import DType
from trivet.kir import semantics

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
_SHORT = {d.name: d for d in semantics.NUMBER if d.bits > 16}
"""Such as f32. The others are left out, since to NumPy u8 has eight bytes."""
_REGION: ContextVar[tuple[str, ...]] = ContextVar("region", default=())


class Place(NamedTuple):
    file: str
    line: int

    @classmethod
    def here(cls) -> Place:
        frame = user_frame()
        return cls(frame.f_code.co_filename, frame.f_lineno)

    def quoted(self) -> str:
        """Its text on a line of its own, if the file can be read."""
        text = linecache.getline(self.file, self.line).strip()
        return f"\n    {text}" if text else ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@contextmanager
def within(region: str) -> Iterator[None]:
    """Has the errors of a block name this region, after those around it."""
    outer = _REGION.get()
    _REGION.set((*outer, region))
    try:
        yield
    finally:
        _REGION.set(outer)


def misuse(what: str, fix: str, place: Place | None = None) -> ModelError:
    place = place or Place.here()
    region = f" in region '{'/'.join(path)}'" if (path := _REGION.get()) else ""
    return ModelError(f"at {place}{region}, {what}.{place.quoted()}\nFix: {fix}.")


def checked_name(subject: str, name: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise misuse(
            f"the name of {subject} is {reprlib.repr(name)}",
            "use up to 64 ASCII letters, digits and underscores, and no digit first",
        )
    return name


def checked_count(subject: str, count: object, most: int) -> int:
    if isinstance(count, int | np.integer) and not isinstance(count, bool) and 1 <= count <= most:
        return int(count)
    raise misuse(f"{subject} is {reprlib.repr(count)}", f"make it a Python int from 1 to {most:,}")


def checked_dtype(given: DTypeLike, allowed: frozenset[DType] = semantics.ANY) -> DType:
    found = _SHORT.get(given) if isinstance(given, str) else None
    if found is None and given is not None:
        with suppress(TypeError, ValueError, KeyError, SyntaxError):
            found = dtypes.from_numpy(given)
    if found is None or found not in allowed:
        raise misuse(f"the dtype is {reprlib.repr(given)}", f"use one of {spelled(allowed)}")
    return found


def spelled(some: frozenset[DType]) -> str:
    return ", ".join(str(d.numpy) for d in sorted(some, key=lambda d: (d.kind.value, d.bits)))
