"""Writes graphs as text for people. Equal text means equal structure, large constants aside."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterator

from trivet.ir.graph import Graph, Module, Value

_SPELLED_OUT = 8


def format_module(module: Module) -> str:
    lines = [f"input {p.name!r}: {p.type}" for p in module.parameters]
    lines += [f"guard {guard}" for guard in module.guards]
    lines.append(format_graph(module.graph))
    for position, name in enumerate(module.output_names):
        state = module.states.get(position)
        place = "" if state is None else f" in place of {module.parameters[state].name!r}"
        lines.append(f"output {name!r}{place}")
    return "\n".join(lines)


def format_graph(
    graph: Graph, *, origins: bool = True, constant: Callable[[Value], str] | None = None
) -> str:
    return "\n".join(_Printer(origins, constant or format_constant).graph(graph, "graph"))


def format_constant(value: Value) -> str:
    assert value.literal is not None
    if value.array is not None and value.array.size > _SPELLED_OUT:
        return f"const {value.type}"
    return f"{value.type if value.rank else value.dtype}({value.literal.tolist()})"


def _attribute(value: object) -> str:
    """Like `repr`, with nothing in it that differs from one process to the next."""
    if isinstance(value, tuple):
        return f"({', '.join(map(_attribute, value))}{',' * (len(value) == 1)})"
    return value.__qualname__ if inspect.isfunction(value) else repr(value)


class _Printer:
    def __init__(self, origins: bool, constant: Callable[[Value], str]) -> None:
        self._origins, self._constant = origins, constant
        self._names: dict[Value, str] = {}
        self._numbers = itertools.count()

    def graph(self, graph: Graph, title: str) -> Iterator[str]:
        yield f"{title}({self._define(graph.inputs)}):"
        for node in graph.nodes:
            plain = {k: v for k, v in node.attributes.items() if not isinstance(v, Graph)}
            arguments = [
                *map(self._use, node.inputs),
                *(f"{k}={_attribute(v)}" for k, v in plain.items()),
            ]
            results = f"{self._define(node.outputs)} = " if node.outputs else ""
            note = f"  # {', '.join(map(repr, node.origins))}" if node.origins else ""
            yield f"  {results}{node.op}({', '.join(arguments)}){note if self._origins else ''}"
            for name, nested in node.attributes.items():
                if isinstance(nested, Graph):
                    yield from (f"    {line}" for line in self.graph(nested, name))
        yield f"  return {', '.join(map(self._use, graph.outputs))}"

    def _define(self, values: tuple[Value, ...]) -> str:
        self._names.update((value, f"%{next(self._numbers)}") for value in values)
        return ", ".join(f"{self._names[value]}: {value.type}" for value in values)

    def _use(self, value: Value) -> str:
        return self._names.get(value, "%?") if value.literal is None else self._constant(value)
