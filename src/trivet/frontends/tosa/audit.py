"""Builds a graph to find where its per-element conditions fail, in place of its outputs."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from trivet import ops
from trivet.frontends.tosa.blocks import Blocks
from trivet.frontends.tosa.graph import Block, Operator
from trivet.frontends.tosa.importer import module_of, signature_of
from trivet.frontends.tosa.operators import Step
from trivet.frontends.tosa.report import ADVISORY, Problem
from trivet.frontends.tosa.rules import RULES
from trivet.frontends.tosa.rules.control import WRITTEN
from trivet.frontends.tosa.rules.rule import Condition, Severity, Use
from trivet.frontends.tosa.validation import Validator
from trivet.ir import dtypes
from trivet.ir.dtypes import Array
from trivet.ir.graph import Module, Value
from trivet.ir.sizes import Sizes
from trivet.runtime.executable import TensorSpec

_NOWHERE = 2**62
_Finding = tuple[Operator, Condition]


class Audit:
    """A front end, which also reads the outputs of a run of what it built."""

    def __init__(self, validator: Validator, digest: str) -> None:
        self._validator, self._digest = validator, f"{digest} audit"
        self._findings = _all_findings(validator)
        self._shapes: dict[_Finding, tuple[int, ...]] = {}

    def __call__(self, sizes: Sizes) -> Module:
        names = (f"finding {n}" for n in range(len(self._findings)))
        outputs = tuple(TensorSpec(name, dtypes.i64.numpy, ()) for name in names)
        signature = replace(signature_of(self._validator), outputs=outputs)
        builds = partial(_Auditor, self._shapes)
        module = module_of(self._validator, sizes, self._digest, signature, builds)
        return replace(module, advisories=())

    def problems(self, outputs: Mapping[str, Array]) -> Iterator[Problem]:
        for (operator, condition), place in zip(self._findings, outputs.values(), strict=True):
            if place != _NOWHERE:
                shape = self._shapes[operator, condition]
                index = [int(n) for n in np.unravel_index(place, shape)]
                fails = f"first fails at {index}" if shape else "fails here"
                message = f"{operator}: {condition.text}, but this {fails}"
                yield Problem(ADVISORY, operator.name, operator.label, message)


class _Auditor(Blocks):
    """It has more cells: whether each variable has a value, and the findings.

    A finding holds the position of the first element at which its condition failed, or `_NOWHERE`.
    `shapes` is told the shape of the elements that each is about.
    """

    def __init__(
        self,
        shapes: dict[_Finding, tuple[int, ...]],
        validator: Validator,
        pinned: Mapping[str, Array],
        variables: Mapping[str, Value],
    ) -> None:
        super().__init__(validator, pinned, variables)
        self._shapes, self._findings = shapes, _all_findings(validator)
        self.cells.update(dict.fromkeys(self._findings, ops.constant(_NOWHERE, dtypes.i64)))
        for name, tensor in validator.variables.items():
            self.cells[name, WRITTEN] = ops.constant(bool(tensor.data))

    def outputs(self, inputs: Sequence[Value]) -> list[Value]:
        super().outputs(inputs)
        return [self.cells[finding] for finding in self._findings]

    def _step(self, use: Use) -> Step:
        return Step(use, partial(self._note, use.operator))

    def _assign(self, variable: str, value: Value) -> None:
        super()._assign(variable, value)
        self.cells[variable, WRITTEN] = ops.constant(True)

    def _cells_of(self, block: Block) -> list[Hashable]:
        variables = super()._cells_of(block)
        return [*variables, *((name, WRITTEN) for name in variables), *_findings(block)]

    def _operator(self, block: Block, operator: Operator, operands: list[Value]) -> Sequence[Value]:
        for variable in _variables_read(block, operator):
            self._note(operator, WRITTEN, self.cells[variable, WRITTEN])
        return super()._operator(block, operator, operands)

    def _note(self, operator: Operator, condition: Condition, holds: Value) -> None:
        count, before = holds.type.count, self.cells[operator, condition]
        places = ops.select(ops.reshape(holds, (count,)), _NOWHERE, ops.iota(count))
        first = ops.reduce(places, ops.MIN, [0])
        self.cells[operator, condition] = ops.select(ops.equal(before, _NOWHERE), first, before)
        self._shapes[operator, condition] = tuple(n for n in holds.shape if isinstance(n, int))


def _variables_read(block: Block, operator: Operator) -> list[str]:
    return [name for x in operator.inputs if (name := block.tensors[x].variable) is not None]


def _all_findings(validator: Validator) -> list[_Finding]:
    return list(dict.fromkeys(x for block in validator.depths for x in _findings(block)))


def _findings(block: Block) -> Iterator[_Finding]:
    for operator in block.operators:
        for condition in RULES[operator.name].conditions:
            if condition.severity in (Severity.ADVISORY, Severity.ELEMENT):
                yield operator, condition
        if _variables_read(block, operator):
            yield operator, WRITTEN
