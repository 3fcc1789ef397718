"""Runs a function on traced arrays, to get a whole module or a graph inside the open one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from trivet import ops
from trivet.errors import TraceError
from trivet.frontends.trace import trees
from trivet.frontends.trace.array import TracedArray
from trivet.frontends.trace.operands import capturing, part_type, traced
from trivet.frontends.trace.places import invalid
from trivet.frontends.trace.trees import Tree
from trivet.ir import dims, dtypes
from trivet.ir.builder import Builder, current
from trivet.ir.dims import Dim
from trivet.ir.dtypes import Array
from trivet.ir.graph import Graph, Module, Parameter, TensorType, Value
from trivet.ir.sizes import Sizes
from trivet.runtime.executable import TensorSpec

Body = Callable[[Sequence[TracedArray]], Any]
"""Takes a traced array for each input, and gives any nest of results."""


def parts_of(arrays: Iterable[TracedArray]) -> list[Value]:
    return [part for x in arrays for part in x.parts]


def regrouped(parts: Iterable[Value], like: Iterable[TracedArray]) -> list[TracedArray]:
    """The inverse of `parts_of`."""
    given = iter(parts)
    return [TracedArray(*(next(given) for _ in range(1 + x.is_complex))) for x in like]


def copied(nest: Any) -> Any:
    """So that what a function assigns to its arguments stays inside it."""

    def copy(x: Any) -> Any:
        if isinstance(x, TracedArray):
            return x.snapshot()
        return x.copy() if isinstance(x, np.ndarray) else x

    leaves, tree = trees.flatten(nest)
    return trees.rebuild(tree, map(copy, leaves))


class Stage(NamedTuple):
    """A function as a graph inside the open one."""

    graph: Graph
    captured: list[Value]
    """What its inputs stand for, after those for the function's own."""
    results: list[TracedArray]
    """Only their types may be asked for."""
    tree: Tree


def stage(body: Body, like: Sequence[TracedArray]) -> Stage:
    types = [[part.type for part in x.parts] for x in like]
    with current().nested() as inner:
        pairs = zip(types, like, strict=True)
        inputs = [TracedArray(*map(inner.input, parts), weak=x.weak) for parts, x in pairs]
        results, tree = _results(body(inputs))
        graph = inner.finish(parts_of(results))
    return Stage(graph, list(inner.captured), results, tree)


def _results(nest: Any) -> tuple[list[TracedArray], Tree]:
    leaves, tree = trees.flatten(nest)
    trees.check_open(tree, "the function's result", TracedArray)
    return list(map(traced, leaves)), tree


def one_of(rows: TracedArray) -> TracedArray:
    """An array with the type of each along a first axis, to `stage` a function for."""
    return rows.each(lambda y: ops.full(y.shape[1:], 0, y.dtype))


@dataclass
class Recording:
    module: Module
    tree: Tree
    """Of the results."""
    changed: list[int]
    """The inputs that were assigned to. Their last elements are outputs, after the results."""
    surroundings: list[Array] = field(default_factory=list)
    """The arrays for the inputs that follow the function's own."""


@dataclass(frozen=True)
class Traceable:
    """A front end. Axes of the specs that have one name must have one size."""

    body: Body
    specs: Sequence[TensorSpec]
    weak: frozenset[int] = frozenset()
    """The inputs that are Python's numbers."""
    keeps_changes: bool = False
    lifts: bool = False
    """Whether the arrays that it reads from its surroundings are further inputs, not constants."""

    def __call__(self, sizes: Sizes) -> Module:
        return self.record(sizes).module

    def record(self, sizes: Sizes) -> Recording:
        with Builder(sizes) as builder:
            parameters = self._parameters(sizes)
            inputs = [
                from_edge(builder.input(edge_type(parameter.type)), parameter.type, n in self.weak)
                for n, parameter in enumerate(parameters)
            ]
            _equate(parameters)
            first, around = [x.parts for x in inputs], _Surroundings(builder, self.lifts)
            with capturing(around.value), _unmasked():
                results, tree = _results(self.body(inputs))
                changed = [n for n, x in enumerate(inputs) if x.parts is not first[n]]
                changed = [n for n in changed if self.keeps_changes]
                results += [inputs[n] for n in changed]
            graph = builder.finish(list(map(to_edge, results)))
        _check_possible(sizes)
        names = [*_result_names(tree), *(f"<{parameters[n].name}>" for n in changed)]
        module = Module(
            graph,
            further_parameters(parameters, graph.inputs[len(inputs) :]),
            tuple(names),
            sizes.guards,
            as_written=True,
            complex_outputs=frozenset(n for n, y in enumerate(results) if y.is_complex),
        )
        return Recording(module, tree, changed, around.arrays)

    def _parameters(self, sizes: Sizes) -> list[Parameter]:
        parameters = []
        for spec in self.specs:
            part_type(spec.dtype)
            axes = list(enumerate(spec.shape or ()))
            shape = [n if isinstance(n, int) else sizes.free_axis(spec.name, i) for i, n in axes]
            names = tuple(None if isinstance(n, int) else n for _, n in axes)
            type = TensorType(dtypes.from_numpy(spec.dtype), tuple(shape))
            parameters.append(Parameter(spec.name, type, names))
        return parameters


def further_parameters(first: Sequence[Parameter], more: Sequence[Value]) -> tuple[Parameter, ...]:
    """With one for each of these values, under a name that no argument can have."""
    numbered = enumerate(more, len(first))
    return (*first, *(Parameter(f"<{n}>", x.type, (None,) * x.rank) for n, x in numbered))


def _check_possible(sizes: Sizes) -> None:
    """A free axis may turn out to have one size, which is not what it was first taken for."""
    for guard in sizes.guards:
        settled = replace(guard, left=sizes.resolve(guard.left), right=sizes.resolve(guard.right))
        if not dims.symbols(settled.left, settled.right) and not settled.holds({}):
            raise invalid(
                f"a free axis can have only one size, and {guard.origin} took it to have another",
                "give that axis its size.",
            )


def _equate(parameters: Sequence[Parameter]) -> None:
    named: dict[str, Dim] = {}
    for parameter in parameters:
        for size, name in zip(parameter.type.shape, parameter.axis_names, strict=True):
            if name:
                with current().at(f"the free axis {name}"):
                    current().require(size, "==", named.setdefault(name, size), f"axis {name!r}")


class _Surroundings:
    """Copies each plain array that a function reads, since it may be changed afterwards."""

    def __init__(self, builder: Builder, lifts: bool) -> None:
        self._builder, self._lifts = builder, lifts
        self._seen: dict[tuple[Any, ...], tuple[Array, Value]] = {}
        self.arrays: list[Array] = []

    def value(self, array: Array) -> Value:
        if array.size <= 1:
            return ops.constant(array.copy())
        key, copy = (array.ctypes.data, array.shape, array.dtype), array.copy()
        known = self._seen.get(key)
        if known is None or not np.array_equal(known[0].view("u1"), copy.view("u1")):
            value = ops.constant(copy)
            if self._lifts:
                self.arrays.append(copy)
                value = self._builder.input(value.type)
            known = self._seen[key] = copy, value
        return known[1]


@contextmanager
def _unmasked() -> Iterator[None]:
    """NumPy raises an error of its own when it cannot convert an element, and hides the reason."""
    try:
        yield
    except (TypeError, ValueError, IndexError) as error:
        if isinstance(reason := error.__cause__ or error.__context__, TraceError):
            raise reason from None
        raise


def edge_type(type: TensorType) -> TensorType:
    """The type that a graph has for a module's input or output."""
    part = part_type(type.dtype.numpy)
    return type if part is type.dtype else TensorType(part, (*type.shape, 2))


def from_edge(value: Value, type: TensorType, weak: bool = False) -> TracedArray:
    if value.dtype is type.dtype:
        return TracedArray(value, weak=weak)
    parts = (ops.narrow(value, value.rank - 1, part, 1) for part in (0, 1))
    return TracedArray(*(ops.reshape(part, part.shape[:-1]) for part in parts), weak=weak)


def to_edge(x: TracedArray) -> Value:
    parts = [ops.reshape(part, (*part.shape, 1)) for part in x.parts] if x.is_complex else []
    return ops.concat(parts, -1) if parts else x.value


def _result_names(tree: Tree) -> list[str]:
    """A dict's results go by their keys."""
    if isinstance(tree, trees.Branch) and isinstance(tree.example, dict):
        pairs = zip(tree.keys, tree.children, strict=True)
        names = [name for key, child in pairs for name in trees.paths(child, str(key))]
        if len(set(names)) == len(names):
            return names
    return list(trees.paths(tree, "output"))
