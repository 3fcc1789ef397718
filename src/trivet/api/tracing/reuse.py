"""Finds code for a function that is traced at every call, by the structure of its graph.

Constants are compiled in until they are seen to change, and are inputs from then on. So a loop that
gives the function a new number at each turn compiles twice, and not at each turn.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

from trivet import ops
from trivet.api.settings import Settings
from trivet.api.tracing.compiled import Compiled, keep
from trivet.frontends.trace.recording import Recording, Traceable, further_parameters
from trivet.ir.builder import Builder
from trivet.ir.dtypes import Array
from trivet.ir.graph import Graph, Module, Node, Value
from trivet.ir.printer import format_constant, format_graph
from trivet.ops.extensions import hosted_by
from trivet.plan.fingerprint import digest
from trivet.runtime.compiling import compiling
from trivet.transforms.replay import again

_MOST_KEPT = 64


class _Code(NamedTuple):
    compiled: Compiled
    digests: list[str | None]
    """For each constant. None if it is an input."""


_kept: dict[Hashable, _Code] = {}


def code_for(
    traceable: Traceable, recording: Recording, settings: Settings
) -> tuple[Compiled, list[Array], bool]:
    """The code, the inputs that follow the function's own, and whether it was compiled now."""
    structure, constants = _structure(recording.module)
    key, digests = (structure, settings), list[str | None](map(digest, constants))

    def agreed(code: _Code | None) -> list[str | None]:
        pairs = zip(code.digests if code else digests, digests, strict=True)
        return [old if old == new else None for old, new in pairs]

    code = known = _kept.get(key)
    lifted = list(compress(constants, (same is None for same in agreed(known))))
    if code is None or agreed(code) != code.digests:
        module = recording.module
        if lifted:
            parameters = further_parameters(module.parameters, lifted)
            module = replace(module, graph=_taking(module.graph, lifted), parameters=parameters)
        with compiling():
            compiled = Compiled(traceable, Recording(module, recording.tree, []), settings)
        keep(_kept, key, code := _Code(compiled, agreed(known)), _MOST_KEPT)
    arrays = [x.array.copy() for x in lifted if x.array is not None]
    return code.compiled, [*recording.surroundings, *arrays], code is not known


def _structure(module: Module) -> tuple[object, list[Value]]:
    """All that decides its code and its messages, but for the elements of these constants."""
    numbers: dict[Value, int] = {}

    def constant(value: Value) -> str:
        if value.array is None:
            return format_constant(value)
        return f"{value.type}#{numbers.setdefault(value, len(numbers))}"

    text = format_graph(module.graph, constant=constant)
    hosted = tuple(filter(None, map(hosted_by, module.graph.walk())))
    edges = module.parameters, module.output_names, module.output_types
    return (text, hosted, edges), list(numbers)


def _taking(graph: Graph, constants: Sequence[Value]) -> Graph:
    """With a further input in place of each constant, as each graph inside it then has too."""
    with Builder() as builder:
        values = {x: builder.input(x.type) for x in (*graph.inputs, *constants)}
        more = [values[x] for x in constants]
        for node in graph.nodes:
            operands = [values.get(x, x) for x in node.inputs] + (more if node.graphs else [])
            if node.op is ops.cond:
                end = 1 + len(node["then"].inputs)
                operands[end:end] = more
            attributes = {
                name: _taking(item, constants) if isinstance(item, Graph) else item
                for name, item in node.attributes.items()
            }
            made = again(Node(node.op, (), attributes, node.origins, node.outputs), operands)
            values.update(zip(node.outputs, made.outputs, strict=True))
        return builder.finish([values.get(y, y) for y in graph.outputs])
