"""The generic tier: scalar kernels for every op. Their bits are the ones that others must give."""

from __future__ import annotations

from trivet import ops
from trivet.ir.graph import CONTRACTS, Contract, Graph, Role
from trivet.passes.fusion import fuse
from trivet.passes.groups import LIGHT
from trivet.passes.rewriter import decompose
from trivet.plan.providers import GENERIC, Provider, Query, Tier
from trivet.targets.generic import indexing, nest, scans

LOWERED: dict[Contract | None, int] = {None: 1} | {
    op: op.version
    for op in CONTRACTS.values()
    if isinstance(op, ops.Lowered) and op.role not in LIGHT
}
"""The anchors that a loop nest can take. It uses their own lowerings, so it is never outdated."""


def _in_parts(query: Query) -> Graph:
    return fuse(decompose(query.group.graph))


_COMPOSITES: dict[Contract | None, int] = {
    op: op.version
    for op in CONTRACTS.values()
    if isinstance(op, ops.Composite) and op.role is not Role.ELEMENTWISE
}

TIER = Tier(
    GENERIC,
    precedence=0,
    name="generic",
    features=frozenset(),
    providers=(
        Provider("generic.loops", LOWERED, nest.build, scratch="the lanes of a sum"),
        Provider("generic.update", {ops.update: 1}, indexing.update),
        Provider("generic.scatter", {ops.scatter: 1}, indexing.scatter),
        Provider("generic.cumulate", {ops.cumulate: 1}, scans.cumulate),
        Provider("generic.argsort", {ops.argsort: 1}, scans.argsort, scratch="the keys of one row"),
        Provider("generic.true_positions", {ops.true_positions: 1}, indexing.true_positions),
        Provider("generic.decompose", _COMPOSITES, _in_parts),
    ),
)
