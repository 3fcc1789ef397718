"""Holds a graph, and any values of its run-time constants, to the specification."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from trivet.frontends.tosa import elements, profiles, schema, structure
from trivet.frontends.tosa.breaches import breaches
from trivet.frontends.tosa.graph import Block, Operator, Tensor, TosaGraph, brief
from trivet.frontends.tosa.levels import LEVELS, Level
from trivet.frontends.tosa.report import (
    ADVISORY,
    MALFORMED,
    OUTSIDE_PROFILE,
    PAST_LEVEL,
    Problem,
    Report,
)
from trivet.frontends.tosa.rules import RULES
from trivet.frontends.tosa.rules.rule import Needs, Use
from trivet.frontends.tosa.runtime_constants import RuntimeConstants, Values
from trivet.frontends.tosa.signatures import Mismatch, bind, type_row


class Validator:
    """Checks all that the file alone decides, at once. `report` adds the values of a call."""

    def __init__(
        self, graph: TosaGraph, level: Level, allowed: frozenset[str] = profiles.PROFILES
    ) -> None:
        self.graph, self._level, self._allowed = graph, level, allowed
        self.uses: dict[Operator, Use] = {}
        """Of each operator whose operands are as its signature has them."""
        self.variables: dict[str, Tensor] = {}
        self._found: list[Problem] = []
        self._needs: set[Needs] = set()
        self._faulty: set[Tensor] = set()
        self._late = RuntimeConstants(graph.main, level)
        self.depths, looping = structure.nesting(graph)
        if looping:
            what = f"block {brief(looping.name)} is reached through a cycle of calls"
            self._add(MALFORMED, None, "", what)
        for block, depth in self.depths.items():
            self._block(block, depth)
        self.runtime_constants = self._late.names()

    def report(self, values: Values | None = None, only: Iterable[str] | None = None) -> Report:
        """With `only`, other run-time constants are not asked for."""
        found = list(self._found)
        if values is not None:
            found += self._late.problems(values, self.runtime_constants if only is None else only)
        return Report(
            tuple(x for x in found if x.kind != ADVISORY),
            tuple(x for x in found if x.kind == ADVISORY),
            profiles.enough(self._needs, self._allowed),
            self.runtime_constants,
        )

    def arrivals(self, operator: Operator) -> Mapping[str, str]:
        """The graph's input that each of its run-time constants is."""
        return self._late.of(operator)

    def _add(self, kind: str, operator: Operator | None, value: str, what: str) -> None:
        self._found.append(Problem.of(kind, operator, value, what))

    def _block(self, block: Block, depth: int) -> None:
        if depth > self._level.nesting:
            most = f"level {self._level.name} allows {self._level.nesting}"
            what = f"block {brief(block.name)} lies {depth} deep, and {most}"
            self._add(PAST_LEVEL, None, "", what)
        self._found += structure.wiring_problems(block)
        origins = structure.Origins(block)
        self._declarations(block, origins)
        for operator in block.operators:
            tensors = (block.tensors.get(name) for name in operator.inputs + operator.outputs)
            # One with more axes than any level allows would make even its sizes dear to compare.
            if all(x and x.rank <= LEVELS["none"].rank for x in tensors):
                self._operator(block, operator, origins)

    def _declarations(self, block: Block, origins: structure.Origins) -> None:
        """Of the tensors that are used, and of all variables, which other blocks may use."""
        owners = {name: x for x in reversed(block.operators) for name in x.inputs}
        owners |= {name: x for x in block.operators for name in x.outputs}
        used = {*block.inputs, *owners, *block.outputs}
        for name, tensor in block.tensors.items():
            if name not in used and not tensor.variable:
                continue
            fault = structure.tensor_fault(tensor, self._level, name in origins.constants)
            if fault := fault or self._variable(tensor, owners.get(name)):
                self._add(fault[0], owners.get(name), name, f"{brief(name)} {fault[1]}")
                self._faulty.add(tensor)

    def _variable(self, tensor: Tensor, user: Operator | None) -> structure.Fault | None:
        if tensor.variable is None:
            return None
        self._need(user, tensor.name, profiles.only("EXT-VARIABLE"), f"variable {tensor}")
        first = self.variables.setdefault(tensor.variable, tensor)
        if (first.type, first.shape) != (tensor.type, tensor.shape):
            return MALFORMED, f"is variable {brief(tensor.variable)}, which is also {first}"
        if tensor.data and not first.data:
            self.variables[tensor.variable] = tensor
        return None

    def _operator(self, block: Block, operator: Operator, origins: structure.Origins) -> None:
        rule, use = RULES[operator.name], Use(operator, self._level, self.graph.blocks)
        try:
            for name, choice in operator.attributes.items():
                if name in schema.CHOICES and choice is None:
                    known = ", ".join(schema.CHOICES[name].values())
                    raise Mismatch(MALFORMED, operator.label, f"{name} must be one of {known}")
            bind(rule, use, block)
            self._need(operator, operator.label, rule.types[type_row(rule, use)], "its types")
        except Mismatch as error:
            self._add(error.kind, operator, error.value, str(error))
            return
        if rounding := profiles.ROUNDINGS.get(operator.attributes.get("rounding_mode", "")):
            self._need(operator, operator.label, profiles.only(rounding), "its rounding")
        self._constants(block, use, origins)
        self.uses[operator] = use
        self._found += breaches(use, {})

    def _constants(self, block: Block, use: Use, origins: structure.Origins) -> None:
        """Finds the value of each constant operand, or the graph's input that it arrives as."""
        inputs = {}
        for operand in (x.name for x in RULES[use.operator.name].inputs if x.constant):
            tensor = use.tensors[operand]
            if tensor.name not in origins.constants:
                dynamic = profiles.only("EXT-DYNAMIC")
                self._need(use.operator, tensor.name, dynamic, f"a run-time {operand}")
            if (source := origins.of(tensor)) in self._faulty or source.variable:
                continue
            if source.name in origins.constants:
                use.values[operand] = elements.stored(source.type, source.shape, source.data)
            elif source.name in origins.inputs and block is self.graph.main:
                inputs[operand] = source.name
        if inputs:
            self._late.add(use, inputs)

    def _need(self, operator: Operator | None, value: str, needs: Needs, what: str) -> None:
        self._needs.add(needs)
        if not any(way <= self._allowed for way in needs):
            lacking = " or ".join(" with ".join(sorted(way)) for way in needs)
            self._add(OUTSIDE_PROFILE, operator, value, f"{lacking} is needed for {what}")
