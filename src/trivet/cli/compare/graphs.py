"""Compares a TOSA graph's values on two of trivet's targets."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from trivet import Model
from trivet.api.compiler import Frontend
from trivet.api.settings import Settings
from trivet.api.source import Source
from trivet.cli.compare.parting import Agrees, Comparison, Parting
from trivet.cli.differences import Difference, difference
from trivet.frontends.tosa import structure
from trivet.frontends.tosa.importer import import_graph
from trivet.frontends.tosa.source import graph_of
from trivet.frontends.tosa.validation import Validator


def compare(
    source: Source,
    feeds: Mapping[str, Any],
    settings: Settings,
    agrees: Agrees,
    timeout: float | None,
) -> Comparison:
    """Once as it is, and once with the results of its main block's operators as outputs."""

    def both(frontend: Frontend) -> tuple[dict[str, Any], dict[str, Any]]:
        targets = settings, replace(settings, target="reference")
        ours, theirs = (Model(frontend, x).run(feeds, timeout=timeout) for x in targets)
        return ours, theirs

    outputs, graph = both(source), graph_of(source.files)
    operators = [x for x in structure.in_order(graph.main) if x.name not in structure.CONSTANTS]
    names = tuple(y for x in operators for y in x.outputs if not graph.main.tensors[y].variable)
    found: dict[str, Difference] = {}
    if not names:
        return Comparison(*outputs, 0, None)
    opened = Validator(replace(graph, main=replace(graph.main, outputs=names)), source.level)
    ours, theirs = both(partial(import_graph, opened, digest=source.files.main.digest))
    for operator in operators:
        results = {y: difference(ours[y], theirs[y]) for y in operator.outputs if y in theirs}
        found |= results
        if not all(map(agrees, results.values())):
            inputs = {x: found[x] for x in operator.inputs if x in found}
            parting = Parting(operator.label, operator.name, inputs, results, own=None)
            parting = replace(parting, own=parting.inputs_equal or None)
            return Comparison(*outputs, len(found), parting)
    return Comparison(*outputs, len(found), None)
