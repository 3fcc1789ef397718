"""Holds a graph, and any values of its run-time constants, to the specification."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from trivet.errors import InputError
from trivet.frontends.tosa import elements, schema, structure
from trivet.frontends.tosa.graph import Block, Operator, Tensor, TosaGraph
from trivet.frontends.tosa.levels import Level
from trivet.frontends.tosa.report import Problem, Report
from trivet.frontends.tosa.rules import RULES
from trivet.frontends.tosa.rules.rule import PRO_FP, PRO_INT, Condition, Needs, Rule, Severity, Use
from trivet.frontends.tosa.signatures import Mismatch, bind, type_row
from trivet.frontends.tosa.structure import CONSTANTS, MALFORMED, PAST_LEVEL
from trivet.ir.dtypes import Array

FAILED, ADVISORY = "required_condition_failed", "advisory_condition_failed"
Values = Mapping[str, Any] | Sequence[tuple[int | str, Any]]

_EXTENDS = {
    PRO_INT: ("EXT-INT16", "EXT-INT4", "EXT-DOUBLEROUND", "EXT-INEXACTROUND"),
    PRO_FP: ("EXT-BF16", "EXT-FP8E4M3", "EXT-FP8E5M2", "EXT-FFT"),
}
PROFILES = frozenset(
    {*_EXTENDS, *_EXTENDS[PRO_INT], *_EXTENDS[PRO_FP]}
    | {"EXT-VARIABLE", "EXT-CONTROLFLOW", "EXT-DYNAMIC"}
)
_ROUNDINGS = {"DOUBLE_ROUND": "EXT-DOUBLEROUND", "INEXACT_ROUND": "EXT-INEXACTROUND"}


class Validator:
    """Checks all that the file alone decides, at once. `report` adds the values of a call."""

    def __init__(self, graph: TosaGraph, level: Level, profiles: frozenset[str] = PROFILES) -> None:
        self.graph, self._level, self._profiles = graph, level, profiles
        self.uses: dict[Operator, Use] = {}
        """Of each operator whose operands are as its signature has them."""
        self.variables: dict[str, Tensor] = {}
        self._found: list[Problem] = []
        self._needs: set[Needs] = set()
        self._arrivals: dict[Operator, dict[str, str]] = {}
        """The graph's input that each run-time constant of an operator is."""
        self.depths, looping = structure.nesting(graph)
        if looping:
            self._add(MALFORMED, None, "", f"block {looping.name!r} is reached by way of itself")
        for block, depth in self.depths.items():
            self._block(block, depth)
        arriving = {name for own in self._arrivals.values() for name in own.values()}
        self.runtime_constants = tuple(x for x in dict.fromkeys(graph.main.inputs) if x in arriving)

    def report(self, values: Values | None = None, only: Iterable[str] | None = None) -> Report:
        """With `only`, other run-time constants are not asked for."""
        found = list(self._found)
        if values is not None:
            found += self._on_values(values, self.runtime_constants if only is None else only)
        return Report(
            tuple(x for x in found if x.kind != ADVISORY),
            tuple(x for x in found if x.kind == ADVISORY),
            self._enough(),
            self.runtime_constants,
        )

    def arrivals(self, operator: Operator) -> Mapping[str, str]:
        return self._arrivals.get(operator, {})

    # The file

    def _add(self, kind: str, operator: Operator | None, value: str, message: str) -> None:
        self._found.append(Problem(kind, operator.name if operator else "", value, message))

    def _block(self, block: Block, depth: int) -> None:
        if depth > self._level.nesting:
            most = f"level {self._level.name} allows {self._level.nesting}"
            self._add(PAST_LEVEL, None, "", f"block {block.name!r} lies {depth} deep, and {most}")
        self._found += structure.wiring_problems(block)
        makers = {name: operator for operator in block.operators for name in operator.outputs}
        owners = {name: x for x in reversed(block.operators) for name in x.inputs} | makers
        faulty = set()
        for name in dict.fromkeys((*block.inputs, *owners, *block.outputs)):
            if (tensor := block.tensors.get(name)) is None:
                faulty.add(name)
            elif fault := self._declared(tensor, name in makers and makers[name].name in CONSTANTS):
                owner = owners.get(name)
                whose = f"{owner}: " if owner else ""
                self._add(fault[0], owner, name, f"{whose}{name!r} {fault[1]}")
                faulty.add(name)
        for operator in block.operators:
            if faulty.isdisjoint(operator.inputs + operator.outputs):
                self._operator(block, operator, makers)

    def _declared(self, tensor: Tensor, constant: bool) -> tuple[str, str] | None:
        if fault := structure.tensor_fault(tensor, self._level, constant):
            return fault
        if tensor.variable:
            first = self.variables.setdefault(tensor.variable, tensor)
            if (first.type, first.shape) != (tensor.type, tensor.shape):
                return MALFORMED, f"is variable {tensor.variable!r}, which is also {first}"
            if tensor.data and not first.data:
                self.variables[tensor.variable] = tensor
        if constant and tensor.type in ("int4", "shape"):
            try:
                array = elements.stored(tensor.type, tensor.shape, tensor.data)
                elements.check_range(tensor.type, array, self._level.log2_size)
            except elements.BadEncoding as error:
                return "invalid_encoding", str(error)
        return None

    def _operator(self, block: Block, operator: Operator, makers: Mapping[str, Operator]) -> None:
        rule, use = RULES[operator.name], Use(operator, self._level, self.graph.blocks)
        try:
            for name, choice in operator.attributes.items():
                if name in schema.CHOICES and choice == "UNKNOWN":
                    known = ", ".join(schema.CHOICES[name].values())
                    raise Mismatch(MALFORMED, operator.label, f"{name} must be one of {known}")
            bind(rule, use, block)
            self._need(operator, rule.types[type_row(rule, use)], "its types")
        except Mismatch as error:
            self._add(error.kind, operator, error.value, f"{operator}: {error}")
            return
        if rounding := _ROUNDINGS.get(operator.attributes.get("rounding_mode", "")):
            self._need(operator, (frozenset({rounding}),), "its rounding")
        for operand in (operand.name for operand in rule.inputs if operand.constant):
            self._constant(block, use, operand, makers)
        self.uses[operator] = use
        self._found += _breaches(rule, use, frozenset())

    def _constant(
        self, block: Block, use: Use, operand: str, makers: Mapping[str, Operator]
    ) -> None:
        """Finds its value, or the input that it arrives as, through any IDENTITY."""
        tensor = source = use.tensors[operand]
        maker = makers.get(tensor.name)
        if maker is None or maker.name not in CONSTANTS or tensor.variable:
            self._need(use.operator, (frozenset({"EXT-DYNAMIC"}),), f"a run-time {operand}")
        for _ in block.operators:
            if maker is None or maker.name != "IDENTITY" or source.variable or not maker.inputs:
                break
            source = block.tensors.get(maker.inputs[0], source)
            maker = makers.get(source.name)
        if source.variable or (source.type, source.shape) != (tensor.type, tensor.shape):
            return
        if maker is None and block is self.graph.main and source.name in block.inputs:
            self._arrivals.setdefault(use.operator, {})[operand] = source.name
        elif (
            maker
            and maker.name in CONSTANTS
            and not structure.tensor_fault(source, self._level, True)
        ):
            use.values[operand] = elements.stored(source.type, source.shape, source.data)

    def _need(self, operator: Operator, needs: Needs, what: str) -> None:
        self._needs.add(needs)
        if not any(way <= self._profiles for way in needs):
            lacking = " or ".join(" with ".join(sorted(way)) for way in needs)
            message = f"{operator} needs {lacking}, for {what}"
            self._add("outside_profile", operator, operator.label, message)

    def _enough(self) -> tuple[str, ...]:
        chosen = {name for needs in self._needs if len(needs) == 1 for name in needs[0]}
        chosen |= {profile for profile, own in _EXTENDS.items() if chosen.intersection(own)}
        if chosen.isdisjoint(_EXTENDS):
            chosen.add(PRO_INT if PRO_INT in self._profiles else PRO_FP)
        return tuple(sorted(chosen, key=lambda name: (name not in _EXTENDS, name)))

    # Run-time constants

    def _on_values(self, values: Values, wanted: Iterable[str]) -> Iterator[Problem]:
        readers: dict[str, Operator] = {}
        for operator, own in self._arrivals.items():
            readers = dict.fromkeys(own.values(), operator) | readers

        def problem(kind: str, name: str, what: str) -> Problem:
            reader = readers.get(name)
            whose = f"{reader}: " if reader else ""
            return Problem(kind, reader.name if reader else "", name, f"{whose}{name!r} {what}")

        if not isinstance(values, Mapping):
            pairs = self._identified(values)
            for (before, _, _), (identity, name, _) in pairwise(pairs):
                if not before < identity:
                    what = f"has id {identity!r} and follows {before!r}, but ids must ascend"
                    yield problem("values_out_of_order", name, what)
                    return
            values = {name: value for _, name, value in pairs}
        arrays: dict[str, Array] = {}
        for name in wanted:
            if name not in values:
                yield problem("missing_value", name, "is a run-time constant, and has no value")
                continue
            try:
                tensor = self.graph.main.tensors[name]
                arrays[name] = elements.given(tensor, values[name], self._level.log2_size)
            except elements.BadEncoding as error:
                yield problem("invalid_encoding", name, str(error))
        for operator, own in self._arrivals.items():
            late = {operand: arrays[name] for operand, name in own.items() if name in arrays}
            use = self.uses[operator]
            use = Use(operator, use.level, use.blocks, use.tensors, use.lists, use.values | late)
            yield from _breaches(RULES[operator.name], use, frozenset(late)) if late else ()

    def _identified(self, values: Any) -> list[tuple[Any, str, Any]]:
        """Each pair's id, the input that it stands for, and its value."""
        inputs, fix = (
            self.graph.main.inputs,
            "Fix: pass a dict of arrays, or a list of (id, bytes).",
        )
        try:
            pairs = [(identity, value) for identity, value in values]
        except (TypeError, ValueError):
            raise InputError(
                f"values is neither a mapping nor a sequence of pairs.\n{fix}"
            ) from None
        if all(isinstance(identity, str) for identity, _ in pairs):
            return [(name, name, value) for name, value in pairs]
        for identity, _ in pairs:
            if not hasattr(identity, "__index__") or not 0 <= identity < len(inputs):
                raise InputError(
                    f"{identity!r} is not a value's id. Ids are all names, or all positions among "
                    f"the graph's {len(inputs)} inputs.\n{fix}"
                )
        return [(int(position), inputs[position], value) for position, value in pairs]


def _breaches(rule: Rule, use: Use, late: frozenset[str]) -> Iterator[Problem]:
    """With `late` operands, only what their values decide is reported."""
    for condition in rule.conditions:
        if condition.breach is None or not use.values.keys() >= set(condition.needs):
            continue
        if found := condition.breach(use):
            if not late or late.intersection(condition.needs):
                yield _problem(condition, use, found, late)
            if condition.basic:
                return


def _problem(condition: Condition, use: Use, found: str | bool, late: frozenset[str]) -> Problem:
    operator, culprits = use.operator, sorted(condition.needs, key=lambda name: name not in late)
    kind = {Severity.ADVISORY: ADVISORY, Severity.LEVEL: FAILED if late else PAST_LEVEL}
    value = use.tensors[culprits[0]].name if culprits else operator.label
    message = f"{operator}: {condition.text}" + ("" if found is True else f", but {found}")
    named = f" (value {value!r})" if culprits else ""
    return Problem(kind.get(condition.severity, FAILED), operator.name, value, message + named)
