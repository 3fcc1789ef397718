"""Sizes as a back end sees them: formulas, the extents of axes, and conditions on both."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal

from trivet.errors import InputError

ON_INTS: dict[str, Callable[[Sequence[int]], int]] = {
    "+": sum,
    "*": math.prod,
    "//": lambda pair: pair[0] // max(pair[1], 1),
    "%": lambda pair: pair[0] % max(pair[1], 1),
    "min": min,
    "max": max,
}


@dataclass(frozen=True, repr=False)
class Size:
    """An integer that is not known yet: a `"symbol"` with a name, or an `op` on other sizes.

    `+` and `*` take two operands or more, and `// % min max` take two. Division rounds down, and a
    divisor below 1 counts as 1.
    """

    op: str
    operands: tuple[int | Size, ...] = ()
    name: str | None = None

    @cached_property
    def symbols(self) -> frozenset[str]:
        """The names that it depends on."""
        if self.name is not None:
            return frozenset({self.name})
        return frozenset().union(*(x.symbols for x in self.operands if isinstance(x, Size)))

    def evaluate(self, values: Mapping[str, int]) -> int:
        """Its value, given that of each of its symbols by name."""
        if missing := ", ".join(map(repr, sorted(self.symbols - values.keys()))):
            raise InputError(f"{self} depends on {missing}.\nFix: give a value for each.")

        @cache
        def value(size: int | Size) -> int:
            if isinstance(size, int):
                return size
            if size.name is not None:
                return values[size.name]
            return ON_INTS[size.op](list(map(value, size.operands)))

        return value(self)

    @cached_property
    def _hash(self) -> int:
        """Formulas share their operands, so hashing each anew could take exponential time."""
        return hash((self.op, self.operands, self.name))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[object, ...]:
        return Size, (self.op, self.operands, self.name)

    def __repr__(self) -> str:
        if self.name is not None:
            return self.name
        if self.op in ("min", "max"):
            return f"{self.op}{self.operands}"
        if self.op == "+":
            return " + ".join(map(str, self.operands)).replace(" + -", " - ")
        plain = ("symbol", "min", "max", "*") if self.op == "*" else ("symbol", "min", "max")
        parts = [str(x) if isinstance(x, int) or x.op in plain else f"({x})" for x in self.operands]
        if self.op != "*":
            return f" {self.op} ".join(parts)
        return "-" + "*".join(parts[1:]) if parts[0] == "-1" else "*".join(parts)


@dataclass(frozen=True, repr=False)
class Extent:
    """What the shapes of a program's inputs tell of one axis: its `size`, a bound, or nothing."""

    kind: Literal["exact", "upper_bound", "unknown"]
    size: int | Size | None

    def __repr__(self) -> str:
        return {"exact": f"{self.size}", "upper_bound": f"<={self.size}", "unknown": "?"}[self.kind]


@dataclass(frozen=True, repr=False)
class Guard:
    """A fact about the free axes that a program relies on."""

    left: int | Size
    relation: Literal["==", "<="]
    right: int | Size

    def __repr__(self) -> str:
        return f"{self.left} {self.relation} {self.right}"
