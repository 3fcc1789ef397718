"""Products with a stored matrix, which is read as it lies and never widened in memory.

A workgroup takes a few panels, and either a band of the rows or those that chose one expert. With
few rows the time goes in reading the weights, so every tile fetches its share of what comes next.
"""

from __future__ import annotations

from trivet.ops.projections import projection
from trivet.plan.providers import Lowering, Query
from trivet.targets.cpu.kernels.projections.codes import Codes
from trivet.targets.cpu.kernels.projections.floats import Floats
from trivet.targets.cpu.kernels.unit import VectorUnit


def objection(query: Query) -> str | None:
    assert query.group.anchor is not None
    stored_whole = set(projection.planes(query.group.anchor)) <= set(query.group.graph.inputs)
    return None if stored_whole else "its weights are not in memory"


def objection_to_floats(query: Query) -> str | None:
    assert query.group.anchor is not None
    return objection(query) if query.group.anchor["bits"] else "it takes coded weights"


def build(unit: VectorUnit, query: Query) -> Lowering:
    assert query.group.anchor is not None
    return (Codes if query.group.anchor["bits"] else Floats)(unit, query).build()
