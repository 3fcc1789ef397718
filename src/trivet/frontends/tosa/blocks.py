"""Builds a block's operators, with its variables and findings carried through control flow."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from trivet import ops
from trivet.frontends.tosa import elements, structure
from trivet.frontends.tosa.graph import Block, Operator, Tensor
from trivet.frontends.tosa.operators import LOWERINGS, Step
from trivet.frontends.tosa.rules import RULES
from trivet.frontends.tosa.rules.control import WRITTEN
from trivet.frontends.tosa.rules.rule import Condition, Severity, Use
from trivet.frontends.tosa.validation import Validator
from trivet.ir import dtypes
from trivet.ir.builder import current
from trivet.ir.dtypes import Array
from trivet.ir.graph import Value

NOWHERE = 2**62
Finding = tuple[Operator, Condition]


class Blocks:
    """A cell is a value that operators change in turn: a variable, by its name, or a finding.

    A finding holds the position of the first element at which its condition failed, or `NOWHERE`.
    """

    def __init__(self, validator: Validator, pinned: Mapping[str, Array], audits: bool) -> None:
        self._validator, self._pinned, self._audits = validator, pinned, audits
        self.cells: dict[Hashable, Value] = {}
        self.shapes: dict[Finding, tuple[int, ...]] = {}
        """Of the elements that each finding is about."""
        for name, tensor in validator.variables.items() if audits else ():
            self.cells[name, WRITTEN] = ops.constant(bool(tensor.data))

    def build(self, block: Block, inputs: Sequence[Value]) -> list[Value]:
        values: dict[str, Value] = {}

        def write(tensor: Tensor, value: Value) -> None:
            assert value.shape == tensor.shape and value.dtype is elements.DTYPES[tensor.type]
            if tensor.variable is None:
                values[tensor.name] = value
                return
            self.cells[tensor.variable] = value
            if self._audits:
                self.cells[tensor.variable, WRITTEN] = ops.constant(True)

        def read(name: str) -> Value:
            variable = block.tensors[name].variable
            return values[name] if variable is None else self.cells[variable]

        for name, value in zip(block.inputs, inputs, strict=True):
            write(block.tensors[name], value)
        for operator in (x for x in structure.in_order(block) if x.name != "VARIABLE"):
            with current().at(operator.label):
                for variable in (block.tensors[name].variable for name in operator.inputs):
                    if variable and self._audits:
                        self._note(operator, WRITTEN, self.cells[variable, WRITTEN])
                results = self._operator(operator, list(map(read, operator.inputs)))
            for name, result in zip(operator.outputs, results, strict=True):
                write(block.tensors[name], result)
        return list(map(read, block.outputs))

    def _operator(self, operator: Operator, operands: list[Value]) -> Sequence[Value]:
        use, blocks = (
            self._validator.uses[operator],
            structure.called(self._validator.graph, operator),
        )
        if operator.name in structure.CONSTANTS:
            made = use.tensors["output"]
            return [ops.constant(elements.stored(made.type, made.shape, made.data))]
        if blocks:
            control = self._branch if operator.name == "COND_IF" else self._loop
            return control(blocks[0], blocks[1], *operands)
        arrivals = self._validator.arrivals(operator).items()
        use = replace(
            use, values=use.values | {a: self._pinned[b] for a, b in arrivals if b in self._pinned}
        )
        for operand, value in zip(RULES[operator.name].inputs, operands, strict=False):
            if operand.name.endswith("_zp") and operand.name not in use.values:
                _require_zero(use, operand.name, value)
        step = Step(use, partial(self._note, operator) if self._audits else None)
        results = LOWERINGS[operator.name](step, *operands)
        return [results] if isinstance(results, Value) else results

    def _note(self, operator: Operator, condition: Condition, holds: Value) -> None:
        count, key = holds.type.count, (operator, condition)
        places = ops.select(ops.reshape(holds, (count,)), NOWHERE, ops.iota(count))
        before = self.cells.get(key, ops.constant(NOWHERE, dtypes.i64))
        self.cells[key] = ops.select(
            ops.equal(before, NOWHERE), ops.reduce(places, ops.MIN, [0]), before
        )
        self.shapes[key] = tuple(int(n) for n in holds.shape if isinstance(n, int))

    def _findings(self, block: Block) -> Iterator[Finding]:
        for operator in block.operators:
            advisory = (Severity.ADVISORY, Severity.ELEMENT)
            own = [x for x in RULES[operator.name].conditions if x.severity in advisory]
            yield from ((operator, condition) for condition in (*own, WRITTEN))
            for callee in structure.called(self._validator.graph, operator):
                yield from self._findings(callee)

    def _carried(self, *blocks: Block) -> list[Hashable]:
        """The cells that some blocks may change."""
        keys = [key for key in self.cells if key not in self.shapes]
        for finding in (x for block in blocks for x in self._findings(block) if self._audits):
            self.cells.setdefault(finding, ops.constant(NOWHERE, dtypes.i64))
            keys.append(finding)
        return list(dict.fromkeys(keys))

    def _apart(
        self, keys: Sequence[Hashable], given: Sequence[Value], build: Callable[[], list[Value]]
    ) -> list[Value]:
        """What `build` gives, and then what it leaves in some cells that start as `given`."""
        outside, self.cells = self.cells, dict(zip(keys, given, strict=True))
        results = [*build(), *(self.cells[key] for key in keys)]
        self.cells = outside
        return results

    def _kept(self, keys: Sequence[Hashable], results: Sequence[Value]) -> Sequence[Value]:
        count = len(results) - len(keys)
        self.cells.update(zip(keys, results[count:], strict=True))
        return results[:count]

    def _branch(
        self, then: Block, otherwise: Block, flag: Value, *inputs: Value
    ) -> Sequence[Value]:
        keys = self._carried(then, otherwise)
        given = [self.cells[key] for key in keys]
        ways = (
            partial(self._apart, keys, given, partial(self.build, x, inputs))
            for x in (then, otherwise)
        )
        return self._kept(keys, ops.cond(flag, *ways))

    def _loop(self, test: Block, body: Block, *inputs: Value) -> Sequence[Value]:
        keys, count = self._carried(test, body), len(inputs)

        def turn(*state: Value) -> list[Value]:
            def build() -> list[Value]:
                following = self.build(body, state[:count])
                return [*self.build(test, following), *following]

            return self._apart(keys, state[count:], build)

        (flag,) = self.build(test, inputs)
        return self._kept(
            keys, ops.while_loop(flag, turn, *inputs, *(self.cells[key] for key in keys))
        )


def _require_zero(use: Use, name: str, zero: Value) -> None:
    """Checks, in the run, a zero point that other operators compute."""
    if zero.dtype is dtypes.i8:
        return
    number = ops.convert(zero, dtypes.f32)
    if zero.dtype is dtypes.i16 and use.operator.attributes.get(name.replace("_zp", "_unsigned")):
        number = ops.select(ops.equal(number, -32768), 0, number)
    wrong = ops.bind(ops.convert(ops.not_equal(number, 0), dtypes.i64), high=1)
    current().require(wrong, "<=", 0, f"the number of values of {name} that are not allowed")
