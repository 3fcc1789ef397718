"""A TOSA file, read and validated."""

from __future__ import annotations

from trivet.errors import ModelError, ResourceError, UnsupportedError
from trivet.frontends.files import ModelFiles
from trivet.frontends.tosa import structure
from trivet.frontends.tosa.graph import Block, TosaGraph, brief
from trivet.frontends.tosa.levels import Level
from trivet.frontends.tosa.reader import read
from trivet.frontends.tosa.report import PAST_LEVEL, listed
from trivet.frontends.tosa.validation import Validator
from trivet.runtime.description import Declaration, Description

_DEEPEST = 32
_MOST_OPERATORS = 5_000
"""A block is built again for each call of it, so a few nested calls can stand for very many."""


def graph_of(files: ModelFiles) -> TosaGraph:
    return read(files.main.read(0, files.main.size).data, files.name)


def checked(files: ModelFiles, level: Level) -> Validator:
    """Raises the error for a graph that is invalid, or that we cannot run."""
    validator = Validator(graph_of(files), level)
    if problems := validator.report().problems:
        fix = "correct the graph where it was made. `trivet check --conditions` lists the rules"
        if level.name != "none" and all(x.kind == PAST_LEVEL for x in problems):
            fix = 'keep within the level, or use level="none" (--level none)'
        raise ModelError(f"{files.name} is not valid TOSA:{listed(problems)}\nFix: {fix}.")
    if custom := [operator for operator in validator.uses if operator.name == "CUSTOM"]:
        lines = [
            f"{x}: {brief(x.attributes['domain_name'])} {brief(x.attributes['operator_name'])}"
            for x in custom
        ]
        raise UnsupportedError(
            f"{files.name} has custom operators, whose meaning only their maker knows:"
            f"{listed(lines)}\nFix: lower them to TOSA's own operators."
        )
    _check_extent(validator, files.name)
    return validator


def _check_extent(validator: Validator, name: str) -> None:
    graph, counts = validator.graph, dict[Block, int]()
    for block in reversed(validator.depths):
        counts[block] = len(block.operators)
        for operator in block.operators:
            callees = [counts[callee] for callee in structure.called(graph, operator)]
            counts[block] += sum(callees) + (callees[0] if operator.name == "WHILE_LOOP" else 0)
    most = max(_MOST_OPERATORS, 4 * len(validator.uses))
    if (depth := max(validator.depths.values())) > _DEEPEST or counts[graph.main] > most:
        raise ResourceError(
            f"{name} nests blocks {depth} deep, which come to {counts[graph.main]:,} operators. "
            f"trivet's limits are {_DEEPEST} and {most:,}.\nFix: flatten its branches and loops."
        )


def describe(validator: Validator) -> Description:
    main = validator.graph.main

    def declared(names: tuple[str, ...]) -> dict[str, Declaration]:
        return {name: Declaration(None, main.tensors[name].shape) for name in names}

    doc = f"TOSA {validator.graph.version}"
    return Description(
        declared(main.inputs), declared(main.outputs), "", "", None, doc, main.name, "", {}
    )
