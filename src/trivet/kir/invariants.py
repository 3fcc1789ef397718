"""Finds the index arithmetic that is the same in every workgroup, for a launch to do once."""

from __future__ import annotations

from dataclasses import replace

from trivet.ir import dims
from trivet.ir.dims import Dim, Operation
from trivet.kir import nodes
from trivet.kir.nodes import Kernel
from trivet.runtime.compiling import remembered

_LARGEST_FACTOR = 1 << 31
"""A launch fails where a kernel would wrap, so formulas with larger numbers stay in the kernel."""


def with_invariants(kernel: Kernel) -> Kernel:
    """The kernel, taking each outermost `// % min max` of its scalars as a further argument."""
    scalars, found, seen = frozenset(kernel.scalars), dict[Operation, None](), set[Dim]()
    pending = [index for statement in nodes.walk(kernel.body) for index in nodes.indices(statement)]
    pending += kernel.local_layout()[0]
    while pending:
        if isinstance(dim := pending.pop(), int) or dim in seen:
            continue
        seen.add(dim)
        if not isinstance(dim, Operation):
            pending += _operations(dim)
        elif dim.symbols <= scalars and _is_modest(dim):
            found[dim] = None
        else:
            pending += dim.left, dim.right
    return replace(kernel, invariants=tuple(found))


@remembered
def _is_modest(dim: Dim) -> bool:
    if isinstance(dim, Operation):
        return _is_modest(dim.left) and _is_modest(dim.right)
    small = all(abs(coefficient) <= _LARGEST_FACTOR for _, coefficient in dims.terms(dim))
    return small and all(map(_is_modest, _operations(dim)))


def _operations(dim: Dim) -> list[Operation]:
    return [a for monomial, _ in dims.terms(dim) for a in monomial if isinstance(a, Operation)]
