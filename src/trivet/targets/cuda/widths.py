"""Finds whether a launch may work out its indices in 32 bits, which a GPU does far faster.

Sums and products wrap, so they are right whenever the whole index fits. That leaves the few places
that need a true value: each is bounded by interval arithmetic, from the launch's own scalars.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from trivet.ir import dims
from trivet.ir.dims import Dim, Operation, Symbol
from trivet.kir import nodes
from trivet.kir.nodes import Expr, Kernel

_LIMIT = 2**31
_Interval = tuple[float, float]
_ACCESSES = (nodes.Load, nodes.Store, nodes.Atomic)


class Widths:
    """What one kernel needs to be below 2**31."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._ranges: dict[Symbol, tuple[Dim, Dim]] = {kernel.workgroup: (0, kernel.grid - 1)}
        self._exact: set[Dim] = set()
        self._seen: set[Operation] = set()
        evaluated: dict[Expr, Dim] = {}
        for statement in nodes.walk(kernel.body):
            if isinstance(statement, nodes.Evaluate):
                evaluated[statement.result] = statement.index
            elif isinstance(statement, nodes.Bind) and statement.value in evaluated:
                self._ranges[statement.symbol] = (evaluated[statement.value],) * 2
            elif isinstance(statement, nodes.Loop):
                self._ranges[statement.counter] = statement.start, statement.stop - 1
            for index in nodes.indices(statement):
                self._add_operands(index)
                if isinstance(statement, _ACCESSES):
                    # It lies in its buffer, or a vector before. Its constant is added apart.
                    width = statement.value.width if isinstance(statement, nodes.Store) else 1
                    width = statement.result.width if isinstance(statement, nodes.Load) else width
                    apart = abs(dims.constant_term(index))
                    self._exact.add(statement.buffer.length + apart + width)
                else:
                    self._exact.add(index)

    def narrow(self, scalars: Mapping[Symbol, int]) -> bool:
        known: dict[Dim, _Interval] = {symbol: (n, n) for symbol, n in scalars.items()}
        intervals = (self._interval(index, known) for index in self._exact)
        return all(low > -_LIMIT and high < _LIMIT for low, high in intervals)

    def ever_narrow(self) -> bool:
        """Whether it is so for the smallest sizes."""
        return self.narrow({symbol: symbol.low or 0 for symbol in self._kernel.scalars})

    def _add_operands(self, index: Dim) -> None:
        for atom in () if isinstance(index, int) else index.atoms:
            if isinstance(atom, Operation) and atom not in self._seen:
                self._seen.add(atom)
                for operand in (atom.left, atom.right):
                    self._exact.add(operand)
                    self._add_operands(operand)

    def _interval(self, index: Dim, known: dict[Dim, _Interval]) -> _Interval:
        if isinstance(index, int):
            return index, index
        if index in known:
            return known[index]
        if isinstance(index, Operation):
            sides = self._interval(index.left, known), self._interval(index.right, known)
            found = dims.operation_bounds(index.name, *sides)
        elif not isinstance(index, Symbol):
            found = dims.sum_bounds(index.terms, lambda atom: self._interval(atom, known))
        elif index in self._ranges:
            first, last = self._ranges[index]
            found = self._interval(first, known)[0], self._interval(last, known)[1]
        else:  # it comes from data, and the kernel vouches for its bounds
            high = math.inf if index.high is None else self._interval(index.high, known)[1]
            found = index.bounds[0], high
        known[index] = found
        return found
