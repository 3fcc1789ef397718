"""Makes every value of a graph an output, and looks for the first on which two engines part."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper

from trivet import Error
from trivet.cli.compare.pair import Pair
from trivet.cli.compare.parting import Agrees, Parting
from trivet.cli.differences import Difference, difference
from trivet.frontends.onnx import excerpts
from trivet.frontends.onnx.ordering import in_order


def first_parting(
    pair: Pair, model: ModelProto, feeds: Mapping[str, Any], agrees: Agrees, prefix: str = ""
) -> tuple[int, Parting | None]:
    """How many values were compared on the way, and the node, named as in plans and errors."""
    nodes = list(in_order(model.graph.node))
    if not (names := [name for _, node in nodes for name in node.output if name]):
        return 0, None
    ours, theirs = pair.outputs(excerpts.with_outputs(model, names), feeds, rewrite=False)
    found: dict[str, Difference] = {}
    for position, node in nodes:
        outputs = {y: difference(ours[y], theirs[y]) for y in node.output if y in theirs}
        found |= outputs
        if not all(map(agrees, outputs.values())):
            inputs = {x: found[x] for x in excerpts.reads(node) if x in found}
            name = prefix + (node.name or f"{node.op_type}#{position}")
            parting = Parting(name, node.op_type, inputs, outputs, own=None)
            values = {**feeds, **ours, **theirs}
            return len(found), _examined(parting, node, pair, model, values, agrees)
    return len(found), None


def _examined(
    parting: Parting,
    node: NodeProto,
    pair: Pair,
    model: ModelProto,
    values: Mapping[str, Any],
    agrees: Agrees,
) -> Parting:
    """Runs the node, or the branch that it took, with the same inputs for both engines."""
    with suppress(Error):  # out of its place an engine may refuse it, and the node is still found
        branch = _taken_branch(node, model, values)
        if branch and (cut := excerpts.excerpt(model, branch[1], values)):
            inner = first_parting(pair, *cut, agrees, f"{parting.node}/{branch[0]}/")[1]
            return inner or replace(parting, own=parting.inputs_equal)
        results = [ValueInfoProto(name=name) for name in parting.outputs]
        graph = helper.make_graph([node], "node", [], results)
        if not parting.inputs_equal and (cut := excerpts.excerpt(model, graph, values)):
            ours, theirs = pair.outputs(*cut, rewrite=False)
            found = [difference(ours[name], theirs[name]) for name in theirs]
            worst = max(found, key=lambda d: (not agrees(d), d.error))
            return replace(parting, own=not agrees(worst), alone=worst)
    return replace(parting, own=parting.inputs_equal or None)


def _taken_branch(
    node: NodeProto, model: ModelProto, values: Mapping[str, Any]
) -> tuple[str, GraphProto] | None:
    if node.op_type != "If" or node.domain not in ("", "ai.onnx"):
        return None
    name = node.input[0]
    stored = (x for x in model.graph.initializer if x.name == name and not x.external_data)
    condition = values.get(name, next(map(numpy_helper.to_array, stored), None))
    if condition is None:
        return None
    taken = "then_branch" if np.any(condition) else "else_branch"
    return taken, helper.get_node_attr_value(node, taken)
