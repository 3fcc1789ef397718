"""Bounds the sizes that are found at run time, by formulas in those that are known before."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from trivet import ops
from trivet.ir import dims
from trivet.ir.builder import define, require
from trivet.ir.dims import Atom, Dim, Operation, Symbol
from trivet.ir.graph import Graph, Node

_REAL = 2**32
"""A symbol's own limit is no bound from here on: it only echoes the limit on all sizes."""


class _Range(NamedTuple):
    """None is no bound."""

    low: Dim | None
    high: Dim | None


class Bounds:
    """What holds in every run of one graph that ends well."""

    def __init__(self, free: frozenset[Symbol]) -> None:
        self._free = free
        self._ranges: dict[Dim, _Range] = {}

    def inside(self, graph: Graph) -> Bounds:
        inner = Bounds(self._free)
        inner._ranges = dict(self._ranges)
        ceilings: dict[Dim, list[Dim]] = {}
        for node in graph.nodes:
            if node.op is require:
                ceilings.setdefault(node["left"], []).append(node["right"])
        for node in graph.nodes:
            for symbol, high in inner._defined(node).items():
                low, limit = inner._symbol(symbol)
                # A ceiling in later symbols would be remembered before they have their bounds.
                known = self._free.union(s for s in inner._ranges if isinstance(s, Symbol))
                stated = (n for n in ceilings.get(symbol, ()) if dims.symbols(n) <= known)
                inner._ranges[symbol] = _Range(
                    low, _least([limit, high, *map(inner.upper, stated)])
                )
        return inner

    def is_exact(self, size: Dim) -> bool:
        return dims.symbols(size) <= self._free

    def upper(self, size: Dim) -> Dim | None:
        return self._range(size).high

    def _defined(self, node: Node) -> dict[Symbol, Dim | None]:
        """The node's own symbols, each with the bound that the node gives it."""
        found: dict[Symbol, Dim | None] = dict.fromkeys(node.attributes.get("binds", ()))
        if node.op is define:
            return dict.fromkeys(found, self.upper(node["size"]))
        if node.op is ops.cond and found:
            branches = [(self.inside(graph), graph.outputs) for graph in node.graphs]
            for index, y in enumerate(node.outputs):
                for axis, size in enumerate(y.shape):
                    if isinstance(size, Symbol) and size in found:
                        a, b = (inner.upper(ys[index].shape[axis]) for inner, ys in branches)
                        found[size] = None if a is None or b is None else dims.maximum(a, b)
        return found

    def _range(self, size: Dim) -> _Range:
        if self.is_exact(size):
            return _Range(size, size)
        if size not in self._ranges:
            if isinstance(size, Symbol):
                self._ranges[size] = self._symbol(size)
            elif isinstance(size, Operation):
                self._ranges[size] = self._operation(size)
            else:
                terms = [self._term(*term) for term in dims.terms(size)]
                self._ranges[size] = _Range(*map(_total, zip(*terms, strict=True)))
        return self._ranges[size]

    def _symbol(self, symbol: Symbol) -> _Range:
        high = symbol.bounds[1]
        return _Range(symbol.low, int(high) if high < _REAL else None)

    def _term(self, factors: tuple[Atom, ...], coefficient: int) -> _Range:
        ranges = [self._range(factor) for factor in factors]
        if len(ranges) > 1 and not all(factor.bounds[0] >= 0 for factor in factors):
            exact = coefficient * dims.product(factors)
            return _Range(exact, exact) if self.is_exact(exact) else _Range(None, None)
        low = _product([coefficient, *(low for low, _ in ranges)])
        high = _product([coefficient, *(high for _, high in ranges)])
        return _Range(low, high) if coefficient > 0 else _Range(high, low)

    def _operation(self, size: Operation) -> _Range:
        a, b = self._range(size.left), self._range(size.right)
        if size.name == "min":
            low = None if a.low is None or b.low is None else dims.minimum(a.low, b.low)
            return _Range(low, _least([a.high, b.high]))
        if size.name == "max":
            high = None if a.high is None or b.high is None else dims.maximum(a.high, b.high)
            lows = [low for low in (a.low, b.low) if low is not None]
            return _Range(reduce(dims.maximum, lows) if lows else None, high)
        if size.name == "%":
            return _Range(0, None if b.high is None else dims.maximum(b.high - 1, 0))
        if self.is_exact(size.right):
            return _Range(*(None if n is None else dims.floor_div(n, size.right) for n in a))
        return _Range(
            None if a.low is None else dims.minimum(a.low, 0),
            None if a.high is None else dims.maximum(a.high, 0),
        )


def _least(bounds: Iterable[Dim | None]) -> Dim | None:
    real = [bound for bound in bounds if bound is not None]
    return reduce(dims.minimum, real) if real else None


def _total(parts: tuple[Dim | None, ...]) -> Dim | None:
    known = [part for part in parts if part is not None]
    return dims.total(known) if len(known) == len(parts) else None


def _product(parts: list[Dim | None]) -> Dim | None:
    known = [part for part in parts if part is not None]
    return dims.product(known) if len(known) == len(parts) else None
