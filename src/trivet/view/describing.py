"""Makes the public view of a module."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trivet import ops
from trivet.ir import dims, dtypes
from trivet.ir.builder import define, require
from trivet.ir.dims import Dim, Operation, Polynomial, Symbol
from trivet.ir.dtypes import DType
from trivet.ir.graph import Graph, Module, Node, TensorType, Value
from trivet.runtime.executable import Signature, TensorSpec
from trivet.view.bounds import Bounds
from trivet.view.program import Attributes, Instruction, Origin, Program, Slot
from trivet.view.shapes import Context
from trivet.view.sizes import Extent, Guard, Size
from trivet.view.vocabulary import ENTRIES, MONOIDS

_GIVES = {ops.bind: dtypes.i64, define: dtypes.i64, require: dtypes.boolean}
"""These nodes have no result, but their instructions do: the size, or that the check passed."""


def describe(module: Module, origin: Origin) -> Program:
    """An axis that a guard solved shows as what it equals, so that guard is left out."""
    graph, formulas = module.graph, _Formulas()
    solved: dict[Symbol, Dim] = {}
    inputs: dict[str, TensorType] = {}
    for parameter, x in zip(module.parameters, graph.inputs, strict=True):
        shape = x.shape[: parameter.type.rank]
        inputs[parameter.name] = TensorType(parameter.type.dtype, shape)
        for axis, (declared, size) in enumerate(zip(parameter.type.shape, shape, strict=True)):
            if isinstance(declared, Symbol):
                solved[declared] = size
                if size is declared:
                    label = parameter.axis_names[axis]
                    formulas.name(declared, label or f"{parameter.name}_{axis}")
    guards = [Guard(1, "<=", formulas(n)) for n in solved.values() if not isinstance(n, int)]
    for guard in module.guards:
        left, right = dims.substitute(guard.left, solved), dims.substitute(guard.right, solved)
        if left != right and dims.symbols(left, right):
            relation: Any = guard.relation
            guards.append(Guard(formulas(left), relation, formulas(right)))
    shapes = {name: tuple(map(formulas, x.shape)) for name, x in inputs.items()}
    context = Context(shapes, tuple(dict.fromkeys(guards)))
    listing = _Listing(graph, formulas, Bounds(module.symbols), context)
    program = listing.program(list(inputs.values()), module.output_types)
    signature = module.declared or Signature((), ())
    return replace(
        program,
        inputs=_named(program.inputs, list(inputs), signature.inputs + signature.defaults),
        outputs=_named(program.outputs, module.output_names, signature.outputs),
        guards=tuple(context.guards),
        _pinned=Attributes(module.pinned),
        _origin=origin,
    )


def _named(
    specs: Sequence[TensorSpec], names: Sequence[str], declared: Sequence[TensorSpec]
) -> tuple[TensorSpec, ...]:
    """Strings and containers keep their declarations, since their slots hold mere handles."""
    others = {spec.name: spec for spec in declared if not spec.is_numeric}
    return tuple(others.get(n, replace(x, name=n)) for x, n in zip(specs, names, strict=True))


class _Formulas:
    """Gives each dim its public form, and each symbol a name of its own."""

    def __init__(self) -> None:
        self._made: dict[Dim, int | Size] = {}
        self._taken: set[str] = set()

    def name(self, symbol: Symbol, wanted: str) -> Size:
        while symbol not in self._made and wanted in self._taken:
            wanted += "'"
        self._taken.add(wanted)
        self._made.setdefault(symbol, size := Size("symbol", name=wanted))
        return size

    def __call__(self, dim: Dim) -> int | Size:
        if isinstance(dim, int):
            return dim
        if dim not in self._made:
            self._made[dim] = self._formula(dim)
        return self._made[dim]

    def _formula(self, dim: Polynomial) -> Size:
        """Constants stand apart, so that `2*a*b + 1` has `a*b` as a part."""
        if isinstance(dim, Symbol):
            return self.name(dim, dim.name)
        if isinstance(dim, Operation):
            return Size(dim.name, (self(dim.left), self(dim.right)))
        if constant := dims.constant_term(dim):
            return Size("+", (self(dim - constant), constant))
        if len(dim.terms) > 1:
            return Size("+", tuple(self(dims.from_terms([term])) for term in dim.terms))
        ((factors, coefficient),) = dim.terms
        if coefficient != 1:
            return Size("*", (coefficient, self(dims.product(factors))))
        return Size("*", tuple(map(self, factors)))


class _Listing:
    """The slots and instructions of one graph."""

    def __init__(self, graph: Graph, formulas: _Formulas, outer: Bounds, context: Context) -> None:
        self._graph, self._formulas, self._context = graph, formulas, context
        self._bounds = outer.inside(graph)
        self._slots: list[Slot] = []
        self._instructions: list[Instruction] = []
        self._numbers: dict[Value, int] = {}

    def program(
        self, inputs: Sequence[TensorType] = (), outputs: Sequence[TensorType] = ()
    ) -> Program:
        """The types at the edges are the graph's own, unless others are given: complex ones."""
        graph = self._graph
        inputs = inputs or [x.type for x in graph.inputs]
        input_slots = tuple(map(self._slot, inputs))
        for x, edge, slot in zip(graph.inputs, inputs, input_slots, strict=True):
            if edge.dtype is not x.dtype:
                (slot,) = self._add("complex_to_pairs", {}, [slot], [x.type])
            self._numbers[x] = slot
        self._nodes()
        output_slots = list(map(self._use, graph.outputs))
        for i, (y, edge) in enumerate(zip(graph.outputs, outputs, strict=False)):
            if edge.dtype is not y.dtype:
                joined = TensorType(edge.dtype, y.shape[:-1])
                (output_slots[i],) = self._add("pairs_to_complex", {}, [output_slots[i]], [joined])
        return Program(
            self._specs(input_slots),
            self._specs(output_slots),
            input_slots,
            tuple(output_slots),
            tuple(self._slots),
            tuple(self._instructions),
        )

    def _nodes(self) -> None:
        stages = _reduction_stages(self._graph)
        for node in self._graph.nodes:
            if node in stages:
                continue
            op, sources = ENTRIES[node.op.name]
            attributes = {
                name: self._public(node[source] if isinstance(source, str) else source(node))
                for name, source in sources.items()
            }
            operands = node.inputs
            while operands and (stage := operands[0].node) is not None and stage in stages:
                operands = stage.inputs
                attributes["dimensions"] += (stage["axis"],)
            given = _GIVES.get(node.op)
            types = [TensorType(given, ())] if given else [y.type for y in node.outputs]
            slots = self._add(op, attributes, list(map(self._use, operands)), types, node.origins)
            self._numbers.update(zip(node.outputs, slots, strict=False))

    def _use(self, value: Value) -> int:
        if value not in self._numbers:
            assert value.literal is not None
            if value.array is not None:
                made = self._add("constant", {"bytes": value.array}, [], [value.type])
            else:
                sizes = tuple(map(self._formulas, value.literal.flat))
                made = self._add("sizes", {"sizes": sizes}, [], [value.type])
            (self._numbers[value],) = made
        return self._numbers[value]

    def _add(
        self,
        op: str,
        attributes: Mapping[str, Any],
        operands: Sequence[int],
        results: Sequence[TensorType],
        origins: tuple[str, ...] = (),
    ) -> tuple[int, ...]:
        made = tuple(map(self._slot, results))
        inputs, outputs = (tuple(self._slots[i] for i in slots) for slots in (operands, made))
        self._instructions.append(
            Instruction(
                op,
                Attributes(attributes),
                tuple(operands),
                made,
                origins,
                inputs,
                outputs,
                self._context,
            )
        )
        return made

    def _slot(self, type: TensorType) -> int:
        shape, extents = map(self._formulas, type.shape), map(self._extent, type.shape)
        self._slots.append(Slot(type.dtype.numpy, tuple(shape), tuple(extents)))
        return len(self._slots) - 1

    def _extent(self, size: Dim) -> Extent:
        if (bound := self._bounds.upper(size)) is None:
            return Extent("unknown", None)
        kind: Any = "exact" if self._bounds.is_exact(size) else "upper_bound"
        return Extent(kind, self._formulas(bound))

    def _specs(self, numbers: Sequence[int]) -> tuple[TensorSpec, ...]:
        slots = [self._slots[number] for number in numbers]
        return tuple(
            TensorSpec(str(i), x.dtype, tuple(n if isinstance(n, int) else str(n) for n in x.shape))
            for i, x in enumerate(slots)
        )

    def _public(self, item: Any) -> Any:
        if isinstance(item, Graph):
            return _Listing(item, self._formulas, self._bounds, self._context).program()
        if isinstance(item, tuple):
            return tuple(map(self._public, item))
        if isinstance(item, Polynomial):
            return self._formulas(item)
        if isinstance(item, ops.Monoid):
            return MONOIDS[item.op]
        if isinstance(item, np.generic):
            return item.item()
        return item.numpy if isinstance(item, DType) else item


def _reduction_stages(graph: Graph) -> set[Node]:
    """The nodes that a reduction over several axes begins with. It takes the last axis first."""
    users, stages = graph.users(), set()
    for node in graph.nodes:
        if node.op is ops.reduce and (stage := node.inputs[0].made_by(ops.reduce)):
            alone = len(users[stage.output]) == 1 and stage.output not in graph.outputs
            if alone and stage["by"] is node["by"] and stage["axis"] > node["axis"]:
                stages.add(stage)
    return stages
