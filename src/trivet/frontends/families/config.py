"""Reads a checkpoint's config, in which any value may be missing or senseless."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from trivet.errors import ModelError, UnsupportedError

_T = TypeVar("_T")
_LARGEST_FLOAT = 1e38


@dataclass(frozen=True)
class Config:
    """A reader's `default` stands for a value that is missing or null. With none, it is needed."""

    source: str
    """The checkpoint's name."""
    values: Mapping[str, Any]
    path: str = ""
    """The keys of the sections that it lies in."""

    def over(self, defaults: Mapping[str, Any]) -> Config:
        """With values for the keys that are missing. A null stays, since it may mean "none"."""
        return replace(self, values={**defaults, **self.values})

    def has(self, key: str) -> bool:
        return self.values.get(key) is not None

    def section(self, key: str) -> Config:
        values = self._read(key, {}, lambda x: isinstance(x, Mapping), "an object")
        return Config(self.source, values, f"{self.path}{key}.")

    def count(self, key: str, default: int | None = None, low: int = 1, high: int = 2**30) -> int:
        def fits(x: object) -> bool:
            return type(x) is int and low <= x <= high

        return int(self._read(key, default, fits, f"an integer from {low} to {high}"))

    def number(self, key: str, default: float | None = None, zero: bool = False) -> float:
        """A positive one, or with `zero` also that."""

        def fits(x: Any) -> bool:
            return is_positive(x) or (zero and x == 0)

        return float(self._read(key, default, fits, "a positive number"))

    def flag(self, key: str, default: bool = False) -> bool:
        return bool(self._read(key, default, lambda x: x in (False, True), "true or false"))

    def items(
        self, key: str, fits: Callable[[Any], bool], what: str, length: int | None = None
    ) -> list[Any]:
        def all_fit(x: object) -> bool:
            return isinstance(x, list | tuple) and length in (None, len(x)) and all(map(fits, x))

        wanted = f"a list of {what}" if length is None else f"a list of {length} {what}"
        return list(self._read(key, (), all_fit, wanted))

    def choice(
        self, key: str, known: Mapping[str, _T], what: str, default: str | None = None
    ) -> _T:
        name = self._read(key, default, lambda x: isinstance(x, str), "a name")
        if name not in known:
            raise self.unsupported(key, f"it knows these {what}: {', '.join(sorted(known))}")
        return known[name]

    def expect(self, **usual: object) -> None:
        """Refuses options that would change the mathematics, unless they have their usual value."""
        for key, value in usual.items():
            if self.has(key) and self.values[key] != value:
                raise self.unsupported(key)

    def invalid(self, key: str, wanted: str) -> ModelError:
        return ModelError(
            f"{self._found(key)}, but it must be {wanted}.\n"
            f"Fix: correct the config, or fetch the checkpoint again."
        )

    def unsupported(self, key: str, known: str = "") -> UnsupportedError:
        return UnsupportedError(
            f"{self._found(key)}, which trivet does not implement{known and '; '}{known}.\n"
            f"Fix: use another checkpoint, or an ONNX export of this one with `trivet.load`."
        )

    def _found(self, key: str) -> str:
        value = reprlib.repr(self.values[key]) if self.has(key) else "missing"
        return f"in the config of {self.source}, {self.path}{key} is {value}"

    def _read(self, key: str, default: Any, fits: Callable[[Any], bool], wanted: str) -> Any:
        value = self.values[key] if self.has(key) else default
        if not fits(value):
            raise self.invalid(key, wanted)
        return value


def is_positive(x: Any) -> bool:
    """Whether it is a number that is positive and finite in f32, as its inverse is."""
    return type(x) in (int, float) and 1 / _LARGEST_FLOAT <= x <= _LARGEST_FLOAT
