"""The ladder of a GPU: a tier of many lanes, above the generic one that decomposes composites."""

from __future__ import annotations

from functools import partial

from trivet import ops
from trivet.kir import semantics
from trivet.ops.contractions import integer_dot
from trivet.ops.convolutions import integer_conv
from trivet.ops.winograd import at_points, from_points
from trivet.plan.providers import Provider, Tier
from trivet.targets import generic
from trivet.targets.generic import indexing, nest, scans
from trivet.targets.gpu.device import ARCHITECTURE
from trivet.targets.gpu.kernels import patches, ranks, rows, tiles

LANES = 256
"""The most that every GPU has in a workgroup."""

_PROVIDERS = (
    Provider(
        "gpu.tiles",
        {ops.dot: 1, ops.conv: 1, integer_dot: 1, integer_conv: 1},
        tiles.build,
        tiles.objection,
        dtypes=semantics.NUMBER,
        scratch="a strip of each operand, in shared memory",
    ),
    Provider(
        "gpu.rows",
        {ops.reduce: 1, ops.softmax: 1, ops.normalize: 1},
        rows.build,
        rows.objection,
        dtypes=semantics.NUMBER,
        scratch="the lanes of each sum, in shared memory",
    ),
    Provider("gpu.winograd", {ops.winograd: 1}, patches.in_three),
    Provider("gpu.at_points", {at_points: 1}, patches.evaluate),
    Provider("gpu.from_points", {from_points: 1}, patches.interpolate),
    Provider("gpu.ranks", {ops.argsort: 1}, partial(ranks.build, lanes=LANES)),
    Provider("gpu.scatter", {ops.scatter: 1}, partial(indexing.scatter, lanes=LANES)),
    Provider("gpu.cumulate", {ops.cumulate: 1}, partial(scans.cumulate, lanes=LANES)),
    Provider("gpu.update", {ops.update: 1}, partial(indexing.update, lanes=LANES)),
    Provider(
        "gpu.lanes", generic.LOWERED, partial(nest.build, lanes=LANES), scratch="the lanes of a sum"
    ),
)
TIERS = (Tier(ARCHITECTURE, 10, "gpu", frozenset(), _PROVIDERS), generic.TIER)
