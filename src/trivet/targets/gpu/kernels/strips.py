"""An operand of a product, on its way through shared memory to the lanes that multiply it.

A line is a row of the left operand, or a column of the right, and a step is a place along the
depth. Whichever of the two lies side by side in memory does so in the strip too, and is moved in
runs, which a compiler joins into one wide access.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trivet.ir import dims, indices
from trivet.ir.dims import Dim
from trivet.ir.graph import Value
from trivet.ir.indices import Index, Shape
from trivet.kir.nodes import Buffer, Expr
from trivet.ops.views import locate
from trivet.targets.generic.site import GroupKernel
from trivet.targets.gpu.kernels.tilings import RUN, Side, Tiling


@dataclass(frozen=True)
class Factor:
    value: Value
    lines: Shape
    steps: Shape
    index: Callable[[Index, Index], Index]
    """Of the element on a line, at a step."""

    @property
    def along_lines(self) -> bool:
        """Whether neighbouring lines lie side by side."""
        line = indices.coordinates(self.lines, "line")
        _, offset = locate(self.value, self.index(line, (0,) * len(self.steps)))
        return bool(line) and self.lines[-1] != 1 and dims.slope(offset, line[-1]) == 1


class Strip:
    """One team's `deep` steps of a tile's lines. The next are fetched while these are used."""

    def __init__(
        self,
        kernel: GroupKernel,
        factor: Factor,
        tiling: Tiling,
        side: Side,
        first: Dim,
        lane: Dim,
        home: tuple[Buffer, Dim],
    ) -> None:
        """`first` is the tile's first line, and `lane` is this one's number in its team."""
        self._kernel, self._factor, self._side = kernel, factor, side
        self._shared, self._base = home
        self._along = along = factor.along_lines
        k, total = kernel.k, dims.product(factor.lines)
        inner, outer = (side.lines, tiling.deep) if along else (tiling.deep, side.lines)
        self._pitch = inner if along else inner + RUN  # so that lines start in different banks
        whole = (factor.lines if along else factor.steps)[-1] % RUN == 0
        self._run = run = RUN if whole and inner % RUN == 0 else 1
        self._pieces: list[tuple[Index, Dim, Dim]] = []
        """The line, the step and the place in the strip of each run that this lane moves."""
        count = outer * inner // run
        for start in range(0, count, tiling.team):
            number = start + lane
            self._spare = count - 1 - number
            number = dims.minimum(number, count - 1)
            major, minor = number // (inner // run), number % (inner // run) * run
            line, step = (minor, major) if along else (major, minor)
            # Lines past the last repeat it, and their results are dropped.
            line = dims.minimum(first + line, total - (run if along else 1))
            where = self._unflatten(line, factor.lines, run if along else 1)
            self._pieces.append((where, step, major * self._pitch + minor))
        zero = k.constant(0, self._shared.dtype)
        self._coming = [[k.variable(zero) for _ in range(run)] for _ in self._pieces]

    def fetch(self, start: Dim) -> None:
        """Past the depth there are zeros, which change no chain."""
        factor, kernel = self._factor, self._kernel
        by_step: dict[Dim, list[int]] = {}
        for n, (_, step, _) in enumerate(self._pieces):
            by_step.setdefault(start + step, []).append(n)
            for cell in self._coming[n]:
                cell.value = 0
        for step, pieces in by_step.items():
            with kernel.provided(dims.product(factor.steps) - 1 - step):
                at = self._unflatten(step, factor.steps, 1 if self._along else self._run)
                site = kernel.site()
                for n in pieces:
                    line = self._pieces[n][0]
                    for i, cell in enumerate(self._coming[n]):
                        place = (_onward(line, i), at) if self._along else (line, _onward(at, i))
                        element = site.read(factor.value, factor.index(*place))
                        cell.value = element.cast(self._shared.dtype)

    def publish(self) -> None:
        for (_, _, place), cells in zip(self._pieces, self._coming, strict=True):
            with self._kernel.provided(self._spare if cells is self._coming[-1] else 0):
                for i, cell in enumerate(cells):
                    self._kernel.k.store(self._shared, self._base + place + i, cell.value)

    def lines_of(self, lane: Dim) -> list[Dim]:
        """In the tile, for a lane's place along this side. Neighbours read different banks."""
        side = self._side
        run = min(side.share, RUN) if self._along else 1
        return [(n // run * side.lanes + lane) * run + n % run for n in range(side.share)]

    def read(self, lines: Sequence[Dim], step: Dim) -> list[Expr]:
        pitch, k = self._pitch, self._kernel.k
        places = (step * pitch + line if self._along else line * pitch + step for line in lines)
        return [k.load(self._shared, self._base + place) for place in places]

    def _unflatten(self, position: Dim, shape: Shape, run: int) -> Index:
        """In a form that shows a run's start to be a multiple of its length."""
        if not shape:
            return ()
        runs = (*shape[:-1], shape[-1] // run)
        number = self._kernel.k.named(position // run, "run", below=dims.product(runs))
        *outer, last = indices.unflatten(number, runs)
        return *outer, last * run


def _onward(index: Index, by: int) -> Index:
    return (*index[:-1], index[-1] + by) if by else index
