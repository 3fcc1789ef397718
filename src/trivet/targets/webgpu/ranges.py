"""How large a kernel's indices get in one launch, and how often its loops turn."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

from trivet.ir import dims, dtypes
from trivet.ir.dims import Dim, Operation, Symbol
from trivet.kir import nodes
from trivet.kir.nodes import Block, Expr, Kernel

Range: TypeAlias = tuple[int, int]
Sources: TypeAlias = "Mapping[Symbol, list[Dim]]"
"""For a symbol, indices between the least and the greatest of which it lies."""

_ANY: Range = -(2**63), 2**63 - 1
_UNKNOWN = Symbol("data", *_ANY)
_MOST_UNROLLED = 8192
"""Statements of one loop, past which a shader takes too long to compile."""


def sources_of(kernel: Kernel) -> Sources:
    found: dict[Symbol, list[Dim]] = {}
    evaluated: dict[Expr, Dim] = {}
    for statement in nodes.walk(kernel.body):
        match statement:
            case nodes.Evaluate(result, index):
                evaluated[result] = index
            case nodes.Bind(symbol, value):
                found.setdefault(symbol, []).append(evaluated.get(value, _UNKNOWN))
            case nodes.Loop(counter, start, stop):
                found.setdefault(counter, []).extend((start, stop))
    return found


class Ranges:
    def __init__(self, sources: Sources, scalars: Mapping[Symbol, int]) -> None:
        self._sources = sources
        self._known: dict[Dim, Range] = {symbol: (n, n) for symbol, n in scalars.items()}

    def of(self, dim: Dim) -> Range:
        """The least and the greatest value that it could take."""
        if isinstance(dim, int):
            return dim, dim
        if dim not in self._known:
            self._known[dim] = self._find(dim)
        return self._known[dim]

    def fits(self, dim: Dim) -> bool:
        low, high = self.of(dim)
        return dtypes.i32.lowest <= low and high <= dtypes.i32.highest

    def _find(self, dim: dims.Polynomial) -> Range:
        if isinstance(dim, Symbol):
            ends = [end for source in self._sources.get(dim, ()) for end in self.of(source)]
            ends = ends or [*_ANY]
            low = min(ends) if dim.low is None else max(min(ends), dim.low)
            high = max(ends) if dim.high is None else min(max(ends), self.of(dim.high)[1])
            return low, max(low, high)
        if isinstance(dim, Operation):
            left, right = self.of(dim.left), self.of(dim.right)
            if dim.name == "%":
                return 0, max(right[1], 1) - 1
            corners = [dims.OPERATIONS[dim.name](a, b) for a in left for b in right]
            ends = [corner for corner in corners if isinstance(corner, int)]
            return min(ends), max(ends)
        low = high = 0
        for monomial, coefficient in dim.terms:
            ends = [coefficient]
            for atom in monomial:
                ends = [a * b for a in (min(ends), max(ends)) for b in self.of(atom)]
            low, high = low + min(ends), high + max(ends)
        return low, high


def unrolling(body: Block, ranges: Ranges, allowed: int) -> int:
    """How many turns of each innermost loop must be written as one, for `allowed` to be enough.

    It is 1 where that would not help. The shader itself finds out whether they were enough.
    """
    loops = [x for x in nodes.walk(body) if isinstance(x, nodes.Loop) and is_innermost(x)]
    longest = max((sum(1 for _ in nodes.walk(loop.body)) + 1 for loop in loops), default=1)
    factor = 1
    while _turns(body, ranges, factor) >= allowed:
        factor *= 2
        if factor * longest > _MOST_UNROLLED:
            return 1
    return factor


def is_innermost(loop: nodes.Loop) -> bool:
    return not any(isinstance(x, nodes.Loop) for x in nodes.walk(loop.body))


def _turns(block: Block, ranges: Ranges, factor: int) -> int:
    """Leaving a loop counts as one. Lanes run in step, so both branches of a condition count."""
    total = 0
    for statement in block:
        inner = sum(_turns(body, ranges, factor) for body in nodes.blocks(statement))
        if isinstance(statement, nodes.Loop):
            turns = max(ranges.of(statement.stop - statement.start)[1], 0)
            together = factor if is_innermost(statement) else 1
            total += (turns // together + 1) * (1 + together * inner)
        else:
            total += inner + isinstance(statement, nodes.While)
    return total
