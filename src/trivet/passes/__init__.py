"""Rewrites and fusion. They know nothing of front ends or targets."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from trivet.ir.graph import Graph, Module
from trivet.ir.verifier import verify
from trivet.passes import algebra, layout, narrowing, quantized, recovery, sums, weights
from trivet.passes.expansion import expand
from trivet.passes.fusion import fuse
from trivet.passes.hoisting import hoist
from trivet.passes.rewriter import rewrite

STAGES: dict[str, Callable[[Graph], Graph]] = {
    "expanded": expand,
    "recovered": lambda graph: rewrite(quantized.recover(graph), recovery.RULES, weights.RULES),
    "simplified": lambda graph: hoist(
        rewrite(
            narrowing.narrowed(graph), algebra.RULES, layout.RULES, sums.RULES, weights.EXACT_RULES
        )
    ),
    "fused": fuse,
}
"""Each pass, under the name of what it leaves. Only "recovered" changes any bit of a result."""


def run(module: Module, *stages: str) -> Module:
    for stage in stages:
        if stage == "recovered" and module.as_written:
            continue
        if (graph := STAGES[stage](module.graph)) is not module.graph:
            module = replace(module, graph=graph)
            verify(module, stage)
    return module
