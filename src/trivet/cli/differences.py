"""How far one engine's result is from another's."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trivet.cli import terminal


@dataclass(frozen=True)
class Difference:
    largest: float = 0.0
    """Between two elements in the same place. Infinite where no number can say it."""
    scale: float = 0.0
    """The largest finite magnitude that the other engine gave."""
    detail: str = "equal"
    rounded: bool = True
    """Whether the elements are floats, for which a tolerance makes sense."""

    @property
    def error(self) -> float:
        return self.largest / (self.scale or 1)

    def within(self, rtol: float, atol: float) -> bool:
        return self.largest <= (atol + rtol * self.scale if self.rounded else 0)

    def to_dict(self) -> dict[str, Any]:
        figures = {"largest": self.largest, "error": self.error}
        spelled = {name: "inf" if x == math.inf else x for name, x in figures.items()}
        return {**spelled, "scale": self.scale, "detail": self.detail}

    def __str__(self) -> str:
        return f"error {self.error:.1e}, {self.detail}" if self.largest else self.detail


def difference(ours: Any, theirs: Any) -> Difference:
    """Of two arrays. Of two lists or maps, it is that of the pair of entries which is worst."""
    if ours is None or theirs is None:
        return Difference() if ours is theirs else _unlike("only one has a value")
    if isinstance(ours, Mapping) and isinstance(theirs, Mapping):
        if ours.keys() != theirs.keys():
            return _unlike("the keys differ")
        return _of_arrays(np.array([*ours.values()]), np.array([theirs[key] for key in ours]))
    if isinstance(ours, list) and isinstance(theirs, list):
        if len(ours) != len(theirs):
            return _unlike(f"{len(ours)} entries against {len(theirs)}")
        return max(map(difference, ours, theirs), key=lambda d: d.error, default=Difference())
    if isinstance(ours, list | Mapping) or isinstance(theirs, list | Mapping):
        return _unlike(f"a {type(ours).__name__} against a {type(theirs).__name__}")
    return _of_arrays(np.asarray(ours), np.asarray(theirs))


def _of_arrays(ours: NDArray[Any], theirs: NDArray[Any]) -> Difference:
    if ours.shape != theirs.shape:
        return _unlike(f"shape {terminal.shape(ours.shape)} against {terminal.shape(theirs.shape)}")
    if ours.dtype.kind in "OSU" or theirs.dtype.kind in "OSU":
        gaps, scale, rounded = np.where(ours.astype(str) == theirs.astype(str), 0, np.inf), 0, False
    else:
        rounded = "float" in ours.dtype.name or ours.dtype.kind == "c"
        with np.errstate(all="ignore"):
            x, y = (z.astype(complex if z.dtype.kind == "c" else float) for z in (ours, theirs))
            same = (x == y) | (np.isnan(x) & np.isnan(y)) if rounded else ours == theirs
            # Unequal integers are at least 1 apart, which floats may be too coarse to show.
            apart = np.maximum(np.nan_to_num(abs(x - y), nan=np.inf, posinf=np.inf), not rounded)
        gaps, scale = np.where(same, 0, apart), abs(y[np.isfinite(y)]).max(initial=0)
    if not gaps.any():
        return Difference(scale=float(scale), rounded=rounded)
    place = np.unravel_index(gaps.argmax(), gaps.shape)
    detail = (
        f"{ours[place]!s} against {theirs[place]!s} at {terminal.shape(place)}, "
        f"{np.count_nonzero(gaps):,} of {gaps.size:,} elements differ"
    )
    return Difference(float(gaps[place]), float(scale), detail, rounded)


def _unlike(detail: str) -> Difference:
    return Difference(math.inf, detail=detail)
