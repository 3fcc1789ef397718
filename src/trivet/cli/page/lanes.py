"""Draws a graph as a log of commits is drawn: a row for each node, and a lane for each value."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

MOST = 9
"""Lanes. A node that finds none stands to the right of them."""
_SHORTER = 16, 1
"""The rows that a line may still span, if there is no room for all of it."""
PITCH, MIDDLE = 11, 14
_BOTTOM = 9999
"""Past the end of any row, since one that is opened grows."""


@dataclass
class Strip:
    """One row's part of the drawing, as SVG paths."""

    lane: int = MOST
    passing: list[str] = field(default_factory=list)
    own: list[str] = field(default_factory=list)
    """The edges that start or end at its node."""
    carried: list[str] = field(default_factory=list)
    """Those that go up, to the next turn of a loop."""
    hollow: bool = False
    """Whether some of its readers have no line."""
    undrawn: list[int] = field(default_factory=list)
    """The rows that it reads with no line."""


def across(lane: int) -> int:
    return PITCH * (lane + 1)


def draw(readers: Sequence[Collection[int]]) -> list[Strip]:
    """Takes the rows that read each row's value. The shortest lines get their lanes first."""
    strips = [Strip() for _ in readers]
    taken = [0] * MOST  # a bit for each gap between two rows

    def gaps(row: int, rows: Collection[int]) -> int:
        return (1 << max([row + 1, *rows])) - (1 << min([row, *rows]))

    joined: dict[int, list[int]] = {}
    order = sorted(range(len(readers)), key=lambda row: gaps(row, readers[row]).bit_count())
    for reach in (len(readers), *_SHORTER):
        for row in (row for row in order if row not in joined):
            near = sorted(reader for reader in readers[row] if abs(reader - row) <= reach)
            wanted = gaps(row, near)
            if free := [lane for lane in range(MOST) if not taken[lane] & wanted]:
                strips[row].lane, joined[row] = free[0], near
                taken[free[0]] |= wanted
    for row, rows in enumerate(readers):
        if near := joined.get(row, []):
            _connect(strips, row, near)
        for reader in set(rows).difference(near, [row]):
            strips[row].hollow = True
            strips[reader].undrawn.append(row)
    return strips


def _connect(strips: Sequence[Strip], row: int, readers: Collection[int]) -> None:
    x, top, bottom = across(strips[row].lane), min(readers), max(readers)
    if bottom > row:
        strips[row].own.append(f"M{x} {MIDDLE}V{_BOTTOM}")
    if top < row:
        strips[row].carried.append(f"M{x} 0V{MIDDLE}")
    for between in range(row + 1, bottom):
        strips[between].passing.append(f"M{x} 0V{_BOTTOM}")
    for between in range(top + 1, row):
        strips[between].carried.append(f"M{x} 0V{_BOTTOM}")
    for reader in readers:
        strip = strips[reader]
        end = f"{across(strip.lane)} {MIDDLE}"
        if reader > row:
            strip.own.append(f"M{x} 0Q{x} {MIDDLE} {end}")
        elif reader < row:
            strip.carried.append(f"M{end}Q{x} {MIDDLE} {x} {2 * MIDDLE}")
            if reader == top:
                strip.carried.append(f"V{_BOTTOM}")
