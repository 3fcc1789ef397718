"""Makes new strings: from numbers, and by joining, splitting and changing case."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trivet.errors import InputError
from trivet.runtime.host.steps import Arrays
from trivet.runtime.objects import Objects

Array = NDArray[Any]
CASES: dict[str, Callable[[str], str]] = {"LOWER": str.lower, "UPPER": str.upper, "NONE": str}


def from_numbers(objects: Objects, x: Array) -> Arrays:
    return [objects.numbers(map(_written, x.ravel().tolist()), x.shape)]


def to_numbers(objects: Objects, x: Array, *, dtype: str) -> Arrays:
    """`dtype` is float64, or uint64 for integers of either sign, which wrap."""
    read = _float if dtype == "float64" else _integer
    return [np.array([read(text) for text in listed(objects, x)], dtype).reshape(x.shape)]


def join(objects: Objects, left: Array, right: Array) -> Arrays:
    pairs = zip(listed(objects, left), listed(objects, right), strict=True)
    return [objects.numbers((a + b for a, b in pairs), left.shape)]


def split(objects: Objects, x: Array, *, delimiter: str | None, most: int) -> Arrays:
    rows = [text.split(delimiter, most) for text in listed(objects, x)]
    counts = np.array([len(row) for row in rows], np.int64).reshape(x.shape)
    return [padded(objects, rows, ""), counts]


def change_case(objects: Objects, x: Array, *, case: str) -> Arrays:
    return [objects.numbers((in_case(text, case) for text in listed(objects, x)), x.shape)]


def without(objects: Objects, x: Array, *, words: frozenset[str], case: str) -> Arrays:
    """The strings that are not among `words` once in that case, or else one empty string."""
    kept = [text for text in listed(objects, x) if in_case(text, case) not in words]
    return [objects.numbers(kept or [""], (-1,))]


def in_case(text: str, case: str) -> str:
    """Changes each character alone, and to one character, whatever the locale."""
    change = CASES[case]
    if text.isascii() or case == "NONE":
        return change(text)
    return "".join(new if len(new := change(old)) == 1 else old for old in text)


def listed(objects: Objects, x: Array) -> list[str]:
    return [*map(str, objects.texts(x).flat)]


def padded(objects: Objects, rows: Sequence[Sequence[str]], filler: str) -> Array:
    """A matrix of strings, as wide as the longest row."""
    shape = len(rows), max(map(len, rows), default=0)
    objects.charge(8 * math.prod(shape))
    matrix = np.full(shape, objects.numbers([filler], ()))
    for numbers, row in zip(matrix, rows, strict=True):
        numbers[: len(row)] = objects.numbers(row, (len(row),))
    objects.charge(-matrix.nbytes)
    return matrix


def _written(number: float) -> str:
    if isinstance(number, int):
        return str(int(number))
    return "NaN" if math.isnan(number) else f"{number:.8g}".replace("inf", "INF")


def _float(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise _no_number(text, "a number") from None


def _integer(text: str) -> int:
    try:
        number: float = int(text)
    except ValueError:
        number = _float(text)
    if not -(2**63) <= number < 2**64:
        raise _no_number(text, "an integer of 64 bits")
    return int(number) % 2**64


def _no_number(text: str, wanted: str) -> InputError:
    return InputError(
        f"the string {text[:80]!r} is not {wanted}.\nFix: pass strings such as '12' or '-1.5e3'."
    )
