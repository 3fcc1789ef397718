"""The ladders of the CPU architectures: one tier for each vector unit, above the generic one."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from trivet import ops
from trivet.ir import dtypes
from trivet.kir import semantics
from trivet.ops.blocks import to_blocks
from trivet.ops.contractions import integer_dot
from trivet.ops.convolutions import integer_conv
from trivet.ops.projections import projection
from trivet.plan.providers import Isa, Provider, Tier
from trivet.targets import generic
from trivet.targets.cpu.isas import ISAS
from trivet.targets.cpu.kernels import (
    attention,
    blocks,
    columns,
    contraction,
    narrow_columns,
    paged,
    patches,
    pixels,
    projections,
    rows,
    stencils,
    transposes,
)
from trivet.targets.cpu.kernels.unit import VectorUnit
from trivet.targets.generic import indexing, nest, scans


def _tier(precedence: int, isa: Isa, unit: VectorUnit) -> Tier:
    width, floats = unit.width(dtypes.f32), semantics.FLOAT
    provider = partial(Provider, features=isa.features)
    providers = (
        provider(
            f"{unit.name}.attention",
            {ops.attention: 1},
            partial(attention.build, unit),
            dtypes=floats,
            scratch="one head's keys and values, and a strip of scores",
        ),
        provider(
            f"{unit.name}.paged",
            {ops.paged_attention: 1},
            partial(paged.build, unit),
            partial(paged.objection, unit),
            scratch="the scores of a few tokens",
        ),
        provider(
            f"{unit.name}.projections",
            {projection: 1},
            partial(projections.build, unit),
            projections.objection,
            weights="as stored",
            scratch="a band's totals, and one block of weights in f32",
        ),
        provider(
            f"{unit.name}.blocks", {to_blocks: 1}, partial(blocks.build, unit), blocks.objection
        ),
        provider(
            f"{unit.name}.pixels",
            {ops.conv: 1},
            partial(pixels.build, unit),
            partial(pixels.objection, unit),
            dtypes=frozenset({dtypes.f32}),
            scratch="a plane of one strip for each input channel",
        ),
        provider(
            f"{unit.name}.stencils",
            {ops.conv: 1, integer_conv: 1, ops.reduce_window: 1},
            partial(stencils.build, unit),
            partial(stencils.objection, unit),
            dtypes=semantics.NUMBER,
            scratch="a ring of input rows, and the weights of a few vectors of channels",
        ),
        provider(
            f"{unit.name}.tiles",
            {ops.dot: 1, ops.conv: 1, integer_dot: 1, integer_conv: 1},
            partial(contraction.build, unit),
            contraction.objection,
            dtypes=floats | {dtypes.i32},
            weights="panels",
            scratch="a band's totals and window, and a panel if the right operand is not constant",
        ),
        provider(
            f"{unit.name}.patches",
            {ops.winograd: 1},
            partial(patches.build, unit),
            patches.objection,
            weights="panels",
            scratch="a band's pixels, their values at each point, and one panel's products",
        ),
        provider(
            f"{unit.name}.rows",
            {ops.reduce: 1, ops.softmax: 1, ops.normalize: 1},
            partial(rows.build, unit),
            rows.objection,
            dtypes=semantics.NUMBER,
            scratch="a batch of rows for each value that two passes read",
        ),
        provider(
            f"{unit.name}.columns",
            {ops.reduce: 1},
            partial(columns.build, unit),
            columns.objection,
            dtypes=semantics.NUMBER,
            scratch="the lanes of a sum, for a few vectors of columns",
        ),
        provider(
            f"{unit.name}.narrow_columns",
            {ops.reduce: 1},
            partial(narrow_columns.build, unit),
            narrow_columns.objection,
            dtypes=semantics.NUMBER,
            scratch="the lanes of a sum",
        ),
        provider(f"{unit.name}.scatter", {ops.scatter: 1}, partial(indexing.scatter, width=width)),
        provider(f"{unit.name}.cumulate", {ops.cumulate: 1}, partial(scans.cumulate, width=width)),
        provider(f"{unit.name}.update", {ops.update: 1}, partial(indexing.update, width=width)),
        provider(
            f"{unit.name}.transposes",
            generic.LOWERED,
            partial(transposes.build, unit),
            transposes.objection,
            scratch="a square of vectors",
        ),
        provider(
            f"{unit.name}.loops",
            generic.LOWERED,
            partial(nest.build, width=width),
            scratch="the lanes of a sum",
        ),
    )
    return Tier(isa.architecture, precedence, unit.name, isa.features, providers)


def _dot_tier(precedence: int, isa: Isa, unit: VectorUnit) -> Tier:
    """For an extension that only multiplies bytes. All else falls to the tier below."""
    tiles = Provider(
        f"{isa.name}.tiles",
        {integer_dot: 1, integer_conv: 1},
        partial(contraction.build, unit),
        contraction.objection_to_words,
        features=isa.features,
        weights="panels of words",
        scratch="a band's totals and window",
    )
    coded = Provider(
        f"{isa.name}.projections",
        {projection: 1},
        partial(projections.build, unit),
        projections.objection_to_floats,
        features=isa.features,
        weights="as stored",
        scratch="a band's totals",
    )
    return Tier(isa.architecture, precedence, isa.name, isa.features, (tiles, coded))


_PAIRS = ("dot_u8_saturating", "dot_i16")
_AVX512 = VectorUnit("avx512", size=64, registers=32, cache=1 << 20, dots=_PAIRS)
_AVX2 = VectorUnit("avx2", size=32, registers=16, cache=1 << 19, dots=_PAIRS)
_NEON = VectorUnit("neon", size=16, registers=32, cache=1 << 19)

_UNITS = (
    (_dot_tier, 25, ISAS["avx512vnni"], replace(_AVX512, dots=("dot_u8",))),
    (_tier, 20, ISAS["avx512"], _AVX512),
    (_dot_tier, 15, ISAS["avxvnni"], replace(_AVX2, dots=("dot_u8",))),
    (_tier, 10, ISAS["avx2"], _AVX2),
    (_dot_tier, 15, ISAS["neondot"], replace(_NEON, dots=("dot_i8",))),
    (_tier, 10, ISAS["neon"], _NEON),
)
"""In descending precedence within an architecture."""

TIERS = (*(make(precedence, isa, unit) for make, precedence, isa, unit in _UNITS), generic.TIER)


def unit_of(isa: Isa) -> VectorUnit:
    """That of the top tier that applies, or else what every 64-bit machine has."""
    units = (unit for *_, needed, unit in _UNITS if needed.features <= isa.features)
    return next(units, VectorUnit(isa.name, size=16, registers=16, cache=1 << 18))
