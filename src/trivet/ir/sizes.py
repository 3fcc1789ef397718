"""What is learnt about a model's free axes while its graph is built.

The graph is built for the usual case, and each thing taken for granted becomes a guard. A valid
call that fails one gets a graph of its own, built with its `actual` sizes to decide by.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import replace

from trivet.ir import constants, dims
from trivet.ir.dims import Dim, Symbol
from trivet.ir.graph import Guard, Node, TensorType, Value, map_dims

LARGEST = 2**48
"""No size is above this, so that arithmetic on sizes can tell sizes from sentinels."""


class Sizes:
    def __init__(self, actual: Mapping[str, tuple[int, ...]] | None = None) -> None:
        self._shapes = actual
        self._actual: dict[Symbol, int] = {}
        self._free: dict[Symbol, int] = {}
        self._solved: dict[Symbol, Dim] = {}
        self._guards: dict[Guard, None] = {}
        self._values: list[Value] = []
        self._nodes: list[Node] = []
        self._numbers = itertools.count()

    @property
    def guards(self) -> tuple[Guard, ...]:
        return tuple(self._guards)

    def free_axis(self, input_name: str, axis: int) -> Dim:
        """A symbol for an input's axis. Usual code takes it to be at least 1."""
        if self._shapes is not None and self._shapes[input_name][axis] == 0:
            return 0
        symbol = Symbol(f"s{len(self._free)}", 1, LARGEST)
        self._free[symbol] = len(self._free)
        if self._shapes is not None:
            self._actual[symbol] = self._shapes[input_name][axis]
        return symbol

    def found_at_run_time(self, low: int | None = 0, high: Dim | None = LARGEST) -> Symbol:
        return Symbol(f"n{next(self._numbers)}", low, high)

    def known_before_run(self, *sizes: Dim) -> bool:
        return all(symbol in self._free for symbol in dims.symbols(*sizes))

    def actual(self, size: Dim) -> int | None:
        """The value of a size in the call that this graph is being built for, if there is one."""
        if self._shapes is None or not self.known_before_run(size):
            return None
        return dims.evaluate(size, self._actual)

    def resolve(self, size: Dim) -> Dim:
        return dims.substitute(size, self._solved) if self._solved else size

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
