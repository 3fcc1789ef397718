"""Evaluates a graph with its contracts' NumPy definitions. In float64, it says what is right."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from trivet import ops
from trivet.errors import InputError
from trivet.ir import constants, dims, dtypes
from trivet.ir.builder import define, require
from trivet.ir.dims import Symbol
from trivet.ir.dtypes import Array
from trivet.ir.graph import Graph, Guard, Module, Node, Value, map_dims
from trivet.ops.control import bound_sizes
from trivet.ops.indexing import IndexOutOfRange
from trivet.passes.groups import fused
from trivet.plan.assembler import condition
from trivet.plan.sources import Sources
from trivet.runtime import arguments, failures
from trivet.runtime.host import steps
from trivet.runtime.machine import machine_memory
from trivet.runtime.memory import Memory, check_memory, out_of_memory, over_limit
from trivet.runtime.native import default_float_mode
from trivet.runtime.runner import NO_CONTEXT, Call, Context, now, timed_out


class Interpreter:
    """The reference target. Its memory figures leave out NumPy's temporaries."""

    constants = ()

    def __init__(self, module: Module, memory_limit: int | None) -> None:
        self._module, self._limit = module, memory_limit
        used = {x for node in module.graph.walk() for x in node.inputs}
        self._weights = sum(x.array.nbytes for x in used if x.array is not None)

    def prepare(self, shapes: arguments.Shapes) -> Call | None:
        module = self._module
        if not admits(module, shapes):
            return None
        made = (y for i, y in enumerate(module.graph.outputs) if i not in module.states)
        known = (y for y in made if dims.symbols(*y.shape) <= module.symbols)
        outputs = dims.evaluate(
            dims.total(y.type.nbytes for y in known), free_sizes(module, shapes)
        )
        return Call(shapes, {}, (), Memory(self._weights, 0, outputs, exact=False))

    def memory(self, call: Call) -> Memory:
        return call.memory

    def measure(self, call: Call, inputs: Sequence[Array]) -> Memory:
        return call.memory

    def run(
        self, call: Call, inputs: Sequence[Array], context: Context = NO_CONTEXT
    ) -> list[Array]:
        check_memory(call.memory, self._limit)
        results = evaluate(self._module, inputs, limit=self._limit, context=context)
        try:
            outputs = [np.array(y, order="C") for y in results]
        except MemoryError:
            raise out_of_memory(sum(y.nbytes for y in results)) from None
        for output, state in self._module.states.items():
            inputs[state][...], outputs[output] = outputs[output], inputs[state]
        return outputs


@default_float_mode()
def evaluate(
    module: Module,
    inputs: Sequence[Array],
    *,
    wide: bool = False,
    limit: int | None = None,
    context: Context = NO_CONTEXT,
) -> list[Array]:
    """The outputs for inputs that pass the module's guards. With `wide`, f32 is held as f64.

    No value whose size depends on data may take more than `limit` bytes.
    """
    shapes = {p.name: x.shape for p, x in zip(module.parameters, inputs, strict=True)}
    parts = [np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x for x in inputs]
    with np.errstate(all="ignore"):
        results = _Evaluator(module, shapes, wide, limit, context).graph(module.graph, parts)
    for position in module.complex_outputs:
        pairs = np.ascontiguousarray(results[position])
        results[position] = pairs.view(f"c{2 * pairs.itemsize}")[..., 0]
    return results


def free_sizes(module: Module, shapes: arguments.Shapes) -> dict[Symbol, int]:
    return {
        size: actual
        for parameter in module.parameters
        for size, actual in zip(parameter.type.shape, shapes[parameter.name], strict=True)
        if isinstance(size, Symbol)
    }


def admits(module: Module, shapes: arguments.Shapes) -> bool:
    """Whether the module is for these shapes. Raises `InputError` if no module could be."""
    for parameter in module.parameters:
        for size, actual in zip(parameter.type.shape, shapes[parameter.name], strict=True):
            if actual < 1 if isinstance(size, Symbol) else actual != size:
                return False
    sizes = free_sizes(module, shapes)
    for guard in module.guards:
        if not guard.holds(sizes):
            if dims.evaluate(guard.invalid, sizes):
                raise broken(module, guard, sizes, shapes)
            return False
    return True


def broken(
    module: Module, guard: Guard, sizes: Mapping[Symbol, int], shapes: arguments.Shapes
) -> InputError:
    left, right = dims.evaluate(guard.left, sizes), dims.evaluate(guard.right, sizes)
    return failures.broken_condition(condition(module, guard), left, right, shapes)


class _Evaluator:
    def __init__(
        self,
        module: Module,
        shapes: arguments.Shapes,
        wide: bool,
        limit: int | None,
        context: Context,
    ) -> None:
        self._context = context
        self._module, self._shapes, self._wide, self._limit = module, shapes, wide, limit
        self._sizes = free_sizes(module, shapes)
        self._size = partial(dims.evaluate, values=self._sizes)

    def graph(self, graph: Graph, inputs: Sequence[Array]) -> list[Array]:
        if 0 < self._context.deadline < now():
            raise timed_out(self._context)
        values = dict(zip(graph.inputs, map(self._held, inputs), strict=True))
        last_use = {x: node for node in graph.nodes for x in node.inputs if x not in graph.outputs}

        def get(value: Value) -> Array:
            if value.literal is None:
                return values[value]
            known = value if value.array is not None else constants.map_literal(value, self._size)
            return self._held(np.asarray(known.array))

        for node in graph.nodes:
            results = self._node(node, [get(value) for value in node.inputs])
            values.update(zip(node.outputs, map(self._held, results), strict=True))
            for value in node.inputs:
                if last_use.get(value) is node:
                    values.pop(value, None)
        return [get(value) for value in graph.outputs]

    def _held(self, array: Array) -> Array:
        return array.astype(np.float64) if self._wide and array.dtype == np.float32 else array

    def _node(self, node: Node, operands: list[Array]) -> Sequence[Array]:
        origin = node.origin
        if node.op is ops.host:
            objects, options = self._context.objects, dict(node["options"])
            assert objects is not None
            return steps.call(node["function"], origin, objects, operands, options)
        if node.op is fused:
            return self.graph(node["body"], operands)
        if node.op is ops.cond:
            return self._cond(node, operands)
        if node.op is ops.while_loop:
            return self._while(node, operands)
        if node.op is require:
            self._check(Guard(**node.attributes, origin=origin))
            return []
        if node.op is define:
            self._sizes[node["binds"][0]] = self._size(node["size"])
            return []
        if node.op is ops.bind:
            (symbol,) = node["binds"]
            self._sizes[symbol] = int(operands[0])
            for guard in ops.bind.guards(symbol, origin):
                self._check(guard)
            return []
        attributes = map_dims(node.attributes, self._size)
        if self._wide and attributes.get("dtype") is dtypes.f32:
            attributes["dtype"] = dtypes.f32 if node.inputs[0].dtype.is_float else dtypes.f64
        size = self._size(node.output.type.nbytes)
        found_late = not dims.symbols(*node.output.shape) <= self._module.symbols
        if found_late and self._limit is not None and size > self._limit:
            raise over_limit(size, self._limit)
        if size > machine_memory():
            raise out_of_memory(size)
        try:
            return [np.asarray(node.op.evaluate(*operands, **attributes))]
        except IndexOutOfRange as error:
            source = Sources(self._module).of(node)
            raise failures.index_out_of_range(origin, source, error.found, error.extent) from None
        except MemoryError:
            raise out_of_memory(size) from None

    def _check(self, guard: Guard) -> None:
        if not guard.holds(self._sizes):
            raise broken(self._module, guard, self._sizes, self._shapes)

    def _cond(self, node: Node, operands: list[Array]) -> Sequence[Array]:
        split = 1 + len(node["then"].inputs)
        if operands[0]:
            return self._sized(node, self.graph(node["then"], operands[1:split]))
        return self._sized(node, self.graph(node["otherwise"], operands[split:]))

    def _while(self, node: Node, operands: list[Array]) -> Sequence[Array]:
        split = 1 + len(node.outputs)
        flag, *state = operands[:split]
        while flag:
            flag, *state = self.graph(node["body"], [*self._sized(node, state), *operands[split:]])
        return self._sized(node, state)

    def _sized(self, node: Node, results: Sequence[Array]) -> Sequence[Array]:
        found = bound_sizes(node["binds"], node.outputs, [result.shape for result in results])
        self._sizes.update((symbol, self._size(size)) for symbol, size in found.items())
        return results
