"""Builds a block's operators, with its variables carried through branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from trivet import ops
from trivet.errors import InputError, ModelError
from trivet.frontends.tosa import elements, structure
from trivet.frontends.tosa.graph import Block, Operator, Tensor
from trivet.frontends.tosa.operators import LOWERINGS, Step
from trivet.frontends.tosa.rules import RULES
from trivet.frontends.tosa.rules.rule import Use
from trivet.frontends.tosa.validation import Validator
from trivet.ir import dtypes
from trivet.ir.builder import current
from trivet.ir.dtypes import Array
from trivet.ir.graph import Value


class Blocks:
    """A cell is a value that operators change in turn. Each variable is one, by its name."""

    def __init__(
        self, validator: Validator, pinned: Mapping[str, Array], variables: Mapping[str, Value]
    ) -> None:
        self._validator, self._pinned = validator, pinned
        self.cells: dict[Hashable, Value] = dict(variables.items())

    def outputs(self, inputs: Sequence[Value]) -> list[Value]:
        """What a run gives. An output that is listed twice is given once."""
        main = self._validator.graph.main
        return list(dict(zip(main.outputs, self._build(main, inputs), strict=True)).values())

    # What an audit adds to

    def _step(self, use: Use) -> Step:
        return Step(use, None)

    def _assign(self, variable: str, value: Value) -> None:
        self.cells[variable] = value

    def _cells_of(self, block: Block) -> list[Hashable]:
        """Those that its own operators use."""
        named = (tensor.variable for tensor in block.tensors.values())
        return [name for name in named if name in self._validator.variables]

    # Operators

    def _build(self, block: Block, inputs: Sequence[Value]) -> list[Value]:
        values: dict[str, Value] = {}

        def write(tensor: Tensor, value: Value) -> None:
            assert value.shape == tensor.shape and value.dtype is elements.DTYPES[tensor.type]
            if tensor.variable is None:
                values[tensor.name] = value
            else:
                self._assign(tensor.variable, value)

        def read(name: str) -> Value:
            variable = block.tensors[name].variable
            return values[name] if variable is None else self.cells[variable]

        for name, value in zip(block.inputs, inputs, strict=True):
            write(block.tensors[name], value)
        for operator in (x for x in structure.in_order(block) if x.name != "VARIABLE"):
            with current().at(operator.label):
                results = self._operator(block, operator, list(map(read, operator.inputs)))
            for name, result in zip(operator.outputs, results, strict=True):
                write(block.tensors[name], result)
        return list(map(read, block.outputs))

    def _operator(self, block: Block, operator: Operator, operands: list[Value]) -> Sequence[Value]:
        if operator.name in structure.CONSTANTS:
            made = block.tensors[operator.outputs[0]]
            return [ops.constant(elements.stored(made.type, made.shape, made.data))]
        if called := structure.called(self._validator.graph, operator):
            control = self._branch if operator.name == "COND_IF" else self._loop
            return control(called[0], called[1], *operands)
        use, arrivals = self._validator.uses[operator], self._validator.arrivals(operator)
        late = {operand: self._pinned[x] for operand, x in arrivals.items() if x in self._pinned}
        use = replace(use, values=use.values | late)
        for operand, value in zip(RULES[operator.name].inputs, operands, strict=False):
            if operand.name.endswith("_zp") and operand.name not in use.values:
                self._check_zero(use, operand.name, value)
        results = LOWERINGS[operator.name](self._step(use), *operands)
        return [results] if isinstance(results, Value) else results

    def _check_zero(self, use: Use, name: str, zero: Value) -> None:
        """A zero point that the validator could not see: it is computed, or given to a block."""
        if zero.dtype is dtypes.i8:
            return
        number, unsigned = ops.convert(zero, dtypes.f32), name.replace("_zp", "_unsigned")
        allowed = "0"
        if zero.dtype is dtypes.i16 and use.operator.attributes.get(unsigned):
            number, allowed = ops.select(ops.equal(number, -32768), 0, number), "0 or 32768"
        if number.array is None:
            wrong = ops.bind(ops.convert(ops.not_equal(number, 0), dtypes.i64), high=1)
            current().require(wrong, "<=", 0, f"the count of {name}'s values other than {allowed}")
        elif number.array.item() != 0:
            found = f"{name} must be {allowed}, but it comes to {number.array.item():g}"
            error = InputError if self._pinned else ModelError
            raise error(f"{use.operator}: {found}.\nFix: change what computes it.")

    # Control flow

    def _carried(self, *blocks: Block) -> list[Hashable]:
        """The cells of some blocks, and of all that they call."""
        reached, graph = list(blocks), self._validator.graph
        for block in reached:
            called = (x for operator in block.operators for x in structure.called(graph, operator))
            reached += (x for x in called if x not in reached)
        return list(dict.fromkeys(key for block in reached for key in self._cells_of(block)))

    def _apart(
        self, keys: Sequence[Hashable], given: Sequence[Value], build: Callable[[], list[Value]]
    ) -> list[Value]:
        """What `build` gives, and then what it leaves in some cells that start as `given`."""
        outside, self.cells = self.cells, dict(zip(keys, given, strict=True))
        try:
            return [*build(), *(self.cells[key] for key in keys)]
        finally:
            self.cells = outside

    def _kept(self, keys: Sequence[Hashable], results: Sequence[Value]) -> Sequence[Value]:
        count = len(results) - len(keys)
        self.cells.update(zip(keys, results[count:], strict=True))
        return results[:count]

    def _branch(
        self, then: Block, otherwise: Block, flag: Value, *inputs: Value
    ) -> Sequence[Value]:
        keys = self._carried(then, otherwise)
        given = [self.cells[key] for key in keys]
        ways = (partial(self._build, block, inputs) for block in (then, otherwise))
        results = ops.cond(flag, *(partial(self._apart, keys, given, way) for way in ways))
        return self._kept(keys, results)

    def _loop(self, test: Block, body: Block, *inputs: Value) -> Sequence[Value]:
        keys, count = self._carried(test, body), len(inputs)

        def turn(*state: Value) -> list[Value]:
            def build() -> list[Value]:
                following = self._build(body, state[:count])
                return [*self._build(test, following), *following]

            return self._apart(keys, state[count:], build)

        (flag,) = self._build(test, inputs)
        given = [self.cells[key] for key in keys]
        return self._kept(keys, ops.while_loop(flag, turn, *inputs, *given))
