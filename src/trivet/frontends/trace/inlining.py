"""Calls a finished module on traced arrays, so that it becomes part of the open graph."""

from __future__ import annotations

from collections.abc import Sequence

from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.recording import from_edge, to_edge
from trivet.ir import dims
from trivet.ir.builder import current
from trivet.ir.dims import Dim, Symbol
from trivet.ir.graph import Module
from trivet.transforms.replay import renamed, replay


def inline(module: Module, inputs: Sequence[TracedArray]) -> list[TracedArray]:
    """The inputs must have the parameters' dtypes, ranks and fixed axes."""
    builder = current()
    assert builder.sizes is not None
    symbols: dict[Symbol, Dim] = {}
    for parameter, x in zip(module.parameters, inputs, strict=True):
        subject = f"an axis of input {parameter.name!r}"
        for size, given in zip(parameter.type.shape, x.sizes, strict=True):
            if isinstance(size, Symbol):
                builder.require(1, "<=", symbols.setdefault(size, given), subject)
            else:
                builder.require(given, "==", size, subject)
    for guard in module.guards:
        left, right, invalid = (
            dims.substitute(size, symbols) for size in (guard.left, guard.right, guard.invalid)
        )
        builder.require(left, guard.relation, right, guard.subject, invalid)
    for node in module.graph.walk():
        for symbol in node.attributes.get("binds", ()):
            symbols[symbol] = builder.sizes.found_at_run_time(symbol.low, symbol.high)
    outputs = replay(renamed(module.graph, symbols), list(map(to_edge, inputs)))
    return list(map(from_edge, outputs, module.output_types))
