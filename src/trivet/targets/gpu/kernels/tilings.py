"""The ways to cut a product into tiles, and an estimate of what each costs on a large GPU."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from trivet.ir import dims
from trivet.ir.dims import Dim
from trivet.kir.summation import CONTRACTION_BLOCK
from trivet.plan.isa import Isa
from trivet.targets.gpu.device import LARGE_WORKGROUPS

RUN = 4
"""Elements in the widest access."""

_SHARES = ((8, 4), (4, 4), (4, 2), (2, 2), (1, 2), (1, 1))
_TEAM_SHAPES = ((16, 16), (8, 16), (16, 8), (8, 8), (4, 16), (4, 8), (1, 32), (32, 1))
_DEPTHS = (16, 32, 64)
_MOST_COMING = 48
"""Elements that a lane holds in registers, on their way to the next strips."""
_FREE_LENGTH = 128
"""What a free axis is taken to be, unless it has a large fixed one beside it."""
_CORES, _WARP = 132, 32


@dataclass(frozen=True)
class Side:
    """The rows of a tile, or its columns."""

    lanes: int
    share: int
    """The lines of one lane."""

    @property
    def lines(self) -> int:
        return self.lanes * self.share


@dataclass(frozen=True)
class Tiling:
    rows: Side
    columns: Side
    teams: int
    """How many blocks of the depth are taken at once."""
    deep: int
    """The steps in a strip."""

    @property
    def team(self) -> int:
        return self.rows.lanes * self.columns.lanes

    @property
    def lanes(self) -> int:
        return self.teams * self.team

    @property
    def area(self) -> int:
        return self.rows.lines * self.columns.lines

    def strip(self, side: Side) -> int:
        return side.lines * (self.deep + RUN)

    @property
    def room(self) -> int:
        """A team's elements of shared memory, which hold its strips and later its chains."""
        return max(self.strip(self.rows) + self.strip(self.columns), self.area)


def best(batch: Dim, rows: Dim, depth: Dim, columns: Dim, size: int, isa: Isa) -> Tiling:
    """For elements of `size` bytes. No choice changes a bit."""
    many = max(int(dims.bounds(batch)[0]), 1)
    limits = (512, 48 << 10) if LARGE_WORKGROUPS in isa.features else (256, 16 << 10)
    return _best(many, *map(_usual, (rows, depth, columns)), limits[0], limits[1] // size)


def _usual(length: Dim) -> int:
    least, most = dims.bounds(length)
    return max(int(least if least >= _WARP else min(most, _FREE_LENGTH)), 1)


@cache
def _best(batch: int, rows: int, depth: int, columns: int, lanes: int, room: int) -> Tiling:
    return min(possible(depth, lanes, room), key=lambda x: _cycles(x, batch, rows, depth, columns))


def possible(depth: int, lanes: int, room: int) -> Iterator[Tiling]:
    blocks = -(-depth // CONTRACTION_BLOCK)
    splits = sorted({-(-blocks // rounds) for rounds in range(1, blocks + 1)})
    for shape, share, teams, deep in itertools.product(_TEAM_SHAPES, _SHARES, splits, _DEPTHS):
        x = Tiling(Side(shape[0], share[0]), Side(shape[1], share[1]), teams, deep)
        coming = (x.rows.lines + x.columns.lines) * deep // x.team
        if x.lanes <= lanes and teams * x.room <= room and coming <= _MOST_COMING:
            yield x


def _cycles(x: Tiling, batch: int, rows: int, depth: int, columns: int) -> float:
    tiles = batch * -(-rows // x.rows.lines) * -(-columns // x.columns.lines)
    warps = -(-tiles // _CORES) * x.lanes / _WARP
    rounds = -(-depth // (x.teams * CONTRACTION_BLOCK))
    turns = rounds * -(-min(depth, CONTRACTION_BLOCK) // x.deep)
    high, wide = x.rows.share, x.columns.share
    moved = (x.rows.lines + x.columns.lines) * x.deep / x.team
    alone = x.deep * max(high * wide + (high + wide) / 2, 4) + 2 * moved
    together = warps * max(alone / 4, x.deep * (high + wide) / 2 + 2 * moved)
    return turns * (max(alone, together, 600) + 100) + (rounds + 3) * high * wide * max(warps, 8)
