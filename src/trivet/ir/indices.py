"""Row-major index arithmetic on dims."""

from __future__ import annotations

from collections.abc import Sequence

from trivet.ir import dims
from trivet.ir.dims import Atom, Dim, Operation, Symbol

Shape = tuple[Dim, ...]
Index = tuple[Dim, ...]


def coordinates(shape: Shape, prefix: str = "axis") -> tuple[Symbol, ...]:
    """One symbol for each axis, which ranges over it."""
    return tuple(Symbol(f"{prefix}{axis}", 0, size - 1) for axis, size in enumerate(shape))


def flatten(index: Sequence[Dim], shape: Sequence[Dim]) -> Dim:
    """The position of `index` among the elements of `shape`."""
    position: Dim = 0
    for coordinate, size in zip(index, shape, strict=True):
        position = position * size + (0 if size == 1 else coordinate)
    if isinstance(position, int) or not any(map(_is_remainder, position.atoms)):
        return position
    # Spelling x % n as x - n*(x // n) lets coordinates that came from `unflatten` join again.
    joined = dims.map_atoms(position, _spell_remainder)
    return joined if _divisions(joined) < _divisions(position) else position


def unflatten(position: Dim, shape: Sequence[Dim]) -> Index:
    """The index of the element of `shape` at `position`."""
    outermost = next((axis for axis, size in enumerate(shape) if size != 1), 0)
    index: list[Dim] = [0] * len(shape)
    for axis in reversed(range(outermost + 1, len(shape))):
        index[axis] = dims.modulo(position, shape[axis])
        position = dims.floor_div(position, shape[axis])
    if shape and shape[outermost] != 1:
        index[outermost] = position
    return tuple(index)


def reshape_runs(before: Shape, after: Shape) -> list[tuple[range, range]]:
    """The shortest runs of axes that hold the same elements before and after a reshape."""
    runs, i, j = [], 0, 0
    while i < len(before) or j < len(after):
        ends = [(a, b) for a in range(i, len(before) + 1) for b in range(j, len(after) + 1)]
        ends.sort(key=lambda end: (sum(end), abs((end[0] - i) - (end[1] - j))))
        if before[i : i + 1] == after[j : j + 1] != (0,):
            ends.insert(1, (i + 1, j + 1))
        a, b = next(((a, b) for a, b in ends[1:] if _same_count(before[i:a], after[j:b])), ends[-1])
        runs.append((range(i, a), range(j, b)))
        i, j = a, b
    return runs


def reshaped(index: Index, shape: Shape, new_shape: Shape) -> Index:
    """Where the element at `index` of `shape` lies in `new_shape`."""
    result: list[Dim] = []
    for old, new in reshape_runs(shape, new_shape):
        position = flatten(index[old.start : old.stop], shape[old.start : old.stop])
        result += unflatten(position, new_shape[new.start : new.stop])
    return tuple(result)


def _same_count(a: Shape, b: Shape) -> bool:
    return dims.product(a) == dims.product(b) != 0


def _is_remainder(atom: Atom) -> bool:
    return isinstance(atom, Operation) and atom.name == "%"


def _spell_remainder(atom: Atom) -> Dim:
    if isinstance(atom, Operation) and atom.name == "%":
        return atom.left - atom.right * dims.floor_div(atom.left, atom.right)
    return atom


def _divisions(dim: Dim) -> int:
    return 0 if isinstance(dim, int) else sum(isinstance(atom, Operation) for atom in dim.atoms)
