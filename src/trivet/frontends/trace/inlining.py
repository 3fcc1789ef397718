"""Calls a finished module on traced arrays, so that it becomes part of the open graph."""

from __future__ import annotations

from collections.abc import Sequence

from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.recording import from_edge, to_edge
from trivet.ir import dims
from trivet.ir.builder import current
from trivet.ir.dims import Symbol
from trivet.ir.graph import Module
from trivet.transforms.replay import renamed, replay


def inline(module: Module, inputs: Sequence[TracedArray]) -> list[TracedArray]:
    """The inputs must have the parameters' dtypes and ranks."""
    builder = current()
    assert builder.sizes is not None
    axes = [
        (size, given, f"an axis of input {parameter.name!r}")
        for parameter, x in zip(module.parameters, inputs, strict=True)
        for size, given in zip(parameter.type.shape, x.sizes, strict=True)
    ]
    symbols = {size: given for size, given, _ in axes if isinstance(size, Symbol)}
    for size, given, subject in axes:
        builder.require(given, "==", dims.substitute(size, symbols), subject)
        if isinstance(size, Symbol):
            builder.require(1, "<=", given, subject)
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
