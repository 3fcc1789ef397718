"""Finds a model's batch axis, and says whether several calls may be packed along it."""

from __future__ import annotations

from itertools import chain

from trivet import ops
from trivet.ir import dims
from trivet.ir.dims import Symbol
from trivet.ir.graph import Graph, Module, Value
from trivet.passes.batching.rows import Coupled, Rows, Tracer
from trivet.runtime.packing import Packing, RowAxis
from trivet.runtime.report import Batching

_MOST_CANDIDATES = 4
"""Each costs a walk over the graph."""


def analyse(module: Module) -> tuple[Batching, Packing | None]:
    """Any free axis along which rows are independent will do, whatever the model calls it."""
    obstacle = _obstacle(module)
    reasons = [obstacle] if obstacle else []
    for batch in () if obstacle else _candidates(module)[:_MOST_CANDIDATES]:
        try:
            found = _along(module, batch)
        except Coupled as coupled:
            found = str(coupled)
        if isinstance(found, Packing):
            return Batching("packed", _described(found)), found
        reasons.append(found)
    return Batching("loop", reasons[0] if reasons else _no_free_axis(module)), None


def _obstacle(module: Module) -> str | None:
    for state in module.states.values():
        return f"input {module.parameters[state].name!r} is a state that is updated in place"
    for node in module.graph.walk():
        if node.op is ops.host:
            return f"node {node.origin!r} is a host step"
    if declared := module.declared:
        given = {parameter.name for parameter in module.parameters}
        inputs = (spec for spec in declared.inputs + declared.defaults if spec.name in given)
        for spec in (*inputs, *declared.outputs):
            if not spec.is_numeric:
                return f"{spec.name!r} is not a tensor of numbers"
    return None


def _candidates(module: Module) -> list[Symbol]:
    """The free axes, likeliest first: those that reach an output, and then the outermost."""
    graph = module.graph
    outermost: dict[Symbol, int] = {}
    for x in graph.inputs:
        for axis, size in enumerate(x.shape):
            if isinstance(size, Symbol):
                outermost[size] = min(axis, outermost.get(size, axis))
    read = _read(graph)
    measured = (x.literal for x in read if x.literal is not None and x.array is None)
    used = dims.symbols(*chain(*(x.shape for x in read), *(sizes.flat for sizes in measured)))
    kept = dims.symbols(*(size for y in graph.outputs for size in y.shape))
    return sorted(
        (size for size in outermost if size in used),
        key=lambda size: (outermost[size], size not in kept),
    )


def _along(module: Module, batch: Symbol) -> Packing | str:
    graph, axes = module.graph, {}
    inputs = {p.name: x for p, x in zip(module.parameters, graph.inputs, strict=True)}
    for name, x in inputs.items():
        if found := [axis for axis, size in enumerate(x.shape) if batch in dims.symbols(size)]:
            if name in module.pinned:
                return f"the values of input {name!r} decide the structure of the graph"
            if len(found) > 1 or x.shape[found[0]] != batch:
                return f"input {name!r} has an axis that must grow with the batch, but is not it"
            axes[name] = found[0]
    tracer = Tracer(batch)
    results = tracer.graph(graph, [Rows(axes[n], 1) if n in axes else None for n in inputs])
    for guard in module.guards:  # those that leave room for two rows only limit a pack's size
        if guard.left == batch and guard.right == 1:
            return f"node {guard.origin!r} is compiled for a single row"
    outputs: list[RowAxis | None] = []
    for name, y, rows in zip(module.output_names, graph.outputs, results, strict=True):
        if rows is None or rows.inner in (None, tracer.per_row(y.shape[rows.axis])):
            outputs.append(RowAxis(rows.axis) if rows else None)
        elif isinstance(rows.inner, int):
            outputs.append(RowAxis(rows.axis, rows.inner))
        else:
            return f"output {name!r} interleaves the rows in runs of a free size"
    read = _read(graph)
    shared = (name for name, x in inputs.items() if name not in axes and x in read)
    return Packing(axes, tuple(shared), tuple(outputs))


def _read(graph: Graph) -> set[Value]:
    return {x for node in graph.nodes for x in node.inputs}.union(graph.outputs)


def _described(packing: Packing) -> str:
    axes = [f"axis {axis} of {name!r}" for name, axis in packing.inputs.items()]
    shared = ", ".join(map(repr, packing.shared))
    agreeing = f", for callers that agree in {shared}" if shared else ""
    return f"rows are independent along {', '.join(axes)}{agreeing}"


def _no_free_axis(module: Module) -> str:
    for guard in module.guards:
        if guard.origin and guard.relation == "==" and isinstance(guard.right, int):
            return f"node {guard.origin!r} fixes the size of an axis, and no other is free"
    return "no input has a free axis to pack along"
