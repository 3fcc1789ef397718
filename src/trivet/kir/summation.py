"""The fixed orders of addition that docs/numerics.md prescribes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from trivet.kir.builder import KernelBuilder
from trivet.kir.nodes import Expr

NUMERICS_VERSION = 3
SUM_LANES = 16
SUM_BLOCK = 4096
CONTRACTION_BLOCK = 256

Combine = Callable[[Expr, Expr], Expr]


def tree(lanes: Sequence[Expr], combine: Combine, count: int = SUM_LANES) -> Expr:
    """Joins `count` lanes, each with the one half-way along. Lanes that are not given are empty."""
    while count > 1:
        count //= 2
        lanes = [
            combine(lane, lanes[position + count]) if position + count < len(lanes) else lane
            for position, lane in enumerate(lanes[:count])
        ]
    return lanes[0]


def across(k: KernelBuilder, vectors: Sequence[Expr], combine: Combine) -> Expr:
    """The same tree, over lanes that are the elements of `vectors` laid end to end."""
    joined = tree(vectors, combine, len(vectors))
    while joined.width > 1:
        half = joined.width // 2
        joined = combine(k.elements(joined, 0, half), k.elements(joined, half, half))
    return joined
