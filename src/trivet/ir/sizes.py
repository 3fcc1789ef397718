"""What is learnt about a model's free axes while its graph is built.

The graph is built for the usual case, and each thing taken for granted becomes a guard. A valid
call that fails one gets a graph of its own, built with its `actual` sizes to decide by.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from trivet.errors import UnsupportedError
from trivet.ir import constants, dims
from trivet.ir.dims import Dim, Symbol
from trivet.ir.dtypes import Array
from trivet.ir.graph import Guard, NeedsCall, Node, TensorType, Value, map_dims

LARGEST = 2**48
"""No size is above this, so that arithmetic on sizes can tell sizes from sentinels."""
MOST_PINNED = 64
"""An input with more elements than this is data, and is never compiled in."""


Axis = tuple[str, int]


class Sizes:
    def __init__(
        self,
        actual: Mapping[str, tuple[int, ...]] | None = None,
        arrays: Mapping[str, Array] | None = None,
        hopeful: bool = True,
        fixed: Mapping[Axis, int] | None = None,
    ) -> None:
        self.shapes, self._arrays = actual, arrays or {}
        self.hopeful, self.hoped = hopeful, False
        """Whether the usual call may be, and was, taken to suit code that might not run."""
        self._fixed, self._axes = fixed or {}, dict[Symbol, Axis]()
        self.definitions: dict[Symbol, Value | Dim] = {}
        """The value or the formula that a symbol found at run time is, where it is only that."""
        self.covers: dict[Dim, set[Dim]] = {}
        """For a size that others broadcast to at run time, those others."""
        self.input_names: dict[Value, str] = {}
        self.pinned: dict[str, Array] = {}
        self._actual: dict[Symbol, int] = {}
        self._free: dict[Symbol, int] = {}
        self._solved: dict[Symbol, Dim] = {}
        self._guards: dict[Guard, None] = {}
        self._values: list[Value] = []
        self._nodes: list[Node] = []
        self.found: dict[Symbol, int] = {}
        """The symbols that get their values at run time, numbered in the order they were made."""

    @property
    def guards(self) -> tuple[Guard, ...]:
        return tuple(self._guards)

    @property
    def is_usual(self) -> bool:
        return self.shapes is None and not self._fixed

    @property
    def has_removed_symbols(self) -> bool:
        return bool(self._solved)

    def free_axis(self, input_name: str, axis: int) -> Dim:
        """A symbol for an input's axis. Usual code takes it to be at least 1."""
        if self.shapes is not None and self.shapes[input_name][axis] == 0:
            return 0
        if (input_name, axis) in self._fixed:
            return self._fixed[input_name, axis]
        symbol = Symbol(f"s{len(self._free)}", 1, LARGEST)
        self._free[symbol], self._axes[symbol] = len(self._free), (input_name, axis)
        if self.shapes is not None:
            self._actual[symbol] = self.shapes[input_name][axis]
        return symbol

    def in_hindsight(self) -> Sizes | None:
        """Sizes to build again with, if an axis turned out to be one that a branch cannot take."""
        checks = (node for node in self._nodes if "relation" in node.attributes)
        solved = {self._axes[s]: n for s, n in self._solved.items() if isinstance(n, int)}
        if not solved or not any(map(_never_holds, checks)):
            return None
        return Sizes(self.shapes, self._arrays, self.hopeful, {**self._fixed, **solved})

    def found_at_run_time(self, low: int | None = 0, high: Dim | None = LARGEST) -> Symbol:
        symbol = Symbol(f"n{len(self.found)}", low, high)
        self.found[symbol] = len(self.found)
        return symbol

    def known_before_run(self, *sizes: Dim) -> bool:
        return all(symbol in self._free for symbol in dims.symbols(*sizes))

    def actual(self, size: Dim) -> int | None:
        """The value of a size in the call that this graph is being built for, if there is one."""
        if self.shapes is None or not self.known_before_run(size):
            return None
        return dims.evaluate(size, self._actual)

    def pin(self, name: str, subject: str, most: int | None = MOST_PINNED) -> Array:
        """An input's elements in this call. The graph is then only for calls that have the same."""
        if name not in self._arrays:
            raise NeedsCall(f"{subject} depends on the values of input {name!r}")
        if most is not None and self._arrays[name].size > most:
            raise UnsupportedError(f"{subject} that depends on the data in input {name!r}")
        return self.pinned.setdefault(name, self._arrays[name].copy())

    def resolve(self, size: Dim) -> Dim:
        return size if isinstance(size, int) else dims.substitute(size, self._solved)

    def record(self, guard: Guard) -> None:
        """Adds a guard. An equality that gives a symbol's value removes that symbol."""
        if guard.relation == "==":
            sides = [(guard.left, guard.right), (guard.right, guard.left)]
            solutions = [
                (self._free[symbol], symbol, other)
                for symbol, other in sides
                if isinstance(symbol, Symbol) and symbol not in dims.symbols(other)
            ]
            if solutions:
                _, symbol, other = max(solutions, key=lambda solution: solution[0])
                guard = replace(guard, left=symbol, right=other)
                if Guard(other + 1, "<=", symbol) in self._guards:
                    # A slice clamped this axis to `other`, so any shorter length would do too.
                    self._guards.setdefault(replace(guard, relation="<="))
                self._solve(symbol, other)
        self._guards.setdefault(guard)

    def track(self, item: Value | Node) -> None:
        """Keeps a value or a node up to date as symbols are removed."""
        if isinstance(item, Node):
            self._nodes.append(item)
        elif not item.type.is_static or (item.literal is not None and item.array is None):
            self._values.append(item)

    def _solve(self, symbol: Symbol, value: Dim) -> None:
        self._solved = {s: dims.substitute(d, {symbol: value}) for s, d in self._solved.items()}
        self._solved[symbol] = value
        for tracked in self._values:
            if tracked.literal is None:
                tracked.type = TensorType(tracked.dtype, tuple(map(self.resolve, tracked.shape)))
            elif tracked.array is None:
                tracked.literal = constants.map_literal(tracked, self.resolve).literal
        for node in self._nodes:
            node.attributes = map_dims(node.attributes, self.resolve)


def _never_holds(check: Node) -> bool:
    left, right = check["left"], check["right"]
    if not (isinstance(left, int) and isinstance(right, int)):
        return False
    return left != right if check["relation"] == "==" else left > right
