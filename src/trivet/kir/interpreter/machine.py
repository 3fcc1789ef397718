"""Runs the lanes of a cohort in step, with a mask for those that a branch or a loop leaves out."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

import numpy as np

from trivet.ir import dims
from trivet.ir.dims import Dim, Symbol
from trivet.ir.dtypes import Array
from trivet.kir import nodes, semantics
from trivet.kir.faults import Path
from trivet.kir.interpreter.cohort import CheckFailed, Cohort, Mask, both
from trivet.kir.interpreter.indices import Indices, Number, as_array, as_number
from trivet.kir.interpreter.memory import Memory
from trivet.kir.interpreter.steps import Counts, Step
from trivet.kir.nodes import Buffer, Expr, Variable


class Machine:
    def __init__(
        self,
        cohort: Cohort,
        scalars: Mapping[Symbol, int],
        memory: Mapping[Buffer, Memory],
        counts: dict[Path, Counts] | None = None,
    ) -> None:
        self._cohort, self._memory, self._counts = cohort, memory, counts
        self.values: dict[Expr | Variable, Array] = {}
        self._declared: dict[Variable, Mask] = {}
        """The lanes that have each variable."""
        self._indices = Indices(scalars)
        self._indices.known[cohort.kernel.workgroup] = as_number(cohort.first + cohort.slot)
        self._indices.known[cohort.kernel.lane] = as_number(cohort.lane)

    def value(self, expr: Expr) -> Array:
        if expr not in self.values:
            self.values[expr] = np.full((1, 1, expr.width), expr.literal, expr.dtype.numpy)
        return self.values[expr]

    def run(self, steps: list[Step], mask: Mask = None) -> None:
        """Some lane must take part. The others compute too, but touch no memory or variable."""
        known = len(self._indices.known)
        for step in steps:
            self._cohort.statement = step.statement
            if self._counts is not None:
                self._count(self._counts.setdefault(step.region, Counts()), step.statement, mask)
            self._step(step, mask)
            for value in step.dead:
                del self.values[value]
        self._indices.forget(known)

    def _step(self, step: Step, mask: Mask) -> None:
        values = self.values
        match step.statement:
            case nodes.Let(result=result, op=op, operands=operands):
                arrays = [self.value(x) for x in operands]
                values[result] = semantics.evaluate(op, arrays, result.dtype)
            case nodes.Read(result, variable):
                values[result] = values[variable]
            case nodes.Assign(variable, value):
                if variable not in values:
                    self._declared[variable] = mask
                if mask is None or mask is self._declared[variable]:
                    values[variable] = self.value(value)
                else:
                    values[variable] = np.where(mask, self.value(value), values[variable])
            case nodes.Load() as load:
                values[load.result] = self._load(load, mask)
            case nodes.Store(buffer, where, value, chosen):
                mask = mask if chosen is None else both(mask, self.value(chosen))
                if mask is None or mask.any():
                    places = self._places(where, value.width)
                    self._memory[buffer].store(places, self.value(value), mask)
            case nodes.Evaluate(result, index):
                values[result] = as_array(self._indices[index])
            case nodes.Bind(symbol, value):
                self._define(symbol, as_number(self.value(value)), mask)
            case nodes.Shuffle(result, left, right, picks):
                joined = self.value(left)
                if max(picks) >= left.width:
                    joined = np.concatenate(np.broadcast_arrays(joined, self.value(right)), 2)
                values[result] = joined.take(picks, 2)
            case nodes.If(condition):
                self._where(self.value(condition), step.blocks[0], mask)
                if step.blocks[1]:
                    self._where(~self.value(condition), step.blocks[1], mask)
            case nodes.Loop() as loop:
                self._loop(loop, step.blocks[0], mask)
            case nodes.While(running):
                while self._where(values[running], step.blocks[0], mask):
                    pass
            case nodes.Barrier():
                self._cohort.meet(mask)
            case nodes.Atomic(result, op, buffer, index, value):
                places = self._places(index, 1)
                values[result] = self._memory[buffer].atomic(op, places, self.value(value), mask)
            case nodes.Fail(check, found):
                failing = both(mask, np.ones((1, 1, 1), bool))
                raise CheckFailed(check, *self._cohort.earliest(failing, self.value(found))[1])
            case nodes.System(_, name, _):
                raise self._cohort.fault("a system call", f"'{name}' exists only in machine code")

    def _where(self, condition: Array, steps: list[Step], mask: Mask) -> bool:
        """Runs a block in the lanes where a condition holds, and says if there were any."""
        if not condition.all():
            mask = both(mask, condition)
            if not mask.any():
                return False
        self.run(steps, mask)
        return True

    def _loop(self, loop: nodes.Loop, steps: list[Step], mask: Mask) -> None:
        indices, known = self._indices, len(self._indices.known)
        start, stop = indices[loop.start], indices[loop.stop]
        fewest = int(np.min(stop - start)) if np.ndim(stop - start) else stop - start
        for turn in itertools.count():
            if turn >= fewest:
                mask = both(mask, as_array(stop - start) > turn)
                if not mask.any():
                    return
            self._cohort.statement = loop
            self._define(loop.counter, start + turn, mask)
            self.run(steps, mask)
            indices.forget(known)

    def _define(self, symbol: Symbol, number: Number, mask: Mask) -> None:
        """Indices were simplified on the strength of the symbol's bounds, so they must hold."""
        indices, (low, most) = self._indices, symbol.bounds
        high: Number | float = most
        if symbol.high is not None and dims.symbols(symbol.high) <= indices.known.keys():
            high = indices[symbol.high]
        outside = (number < low) | (number > high)
        if outside is not False and (wrong := both(mask, np.array(outside, ndmin=3))).any():
            party, (found,) = self._cohort.earliest(wrong, number)
            high = self._cohort.earliest(wrong, high)[1][0] if np.ndim(high) else high
            raise self._cohort.fault(
                "an out-of-bounds index",
                f"{symbol} is {found}, outside its bounds of {low} to {high}",
                "correct the value, or widen the bounds",
                party,
            )
        indices.known[symbol] = number

    def _places(self, where: Dim | Expr, width: int) -> Array:
        if isinstance(where, Expr):
            return self.value(where)
        first = as_array(self._indices[where])
        return first if width == 1 else first + np.arange(width)

    def _load(self, load: nodes.Load, mask: Mask) -> Array:
        memory, places = self._memory[load.buffer], self._places(load.index, load.result.width)
        if load.mask is None:
            return memory.load(places, mask)
        chosen, zero = both(mask, self.value(load.mask)), np.zeros((), load.result.dtype.numpy)
        return np.where(chosen, memory.load(places, chosen) if chosen.any() else zero, zero)

    def _count(self, counts: Counts, statement: nodes.Statement, mask: Mask) -> None:
        def population(chosen: Mask) -> int:
            everyone = self._cohort.party.size
            if chosen is None:
                return everyone
            return int(chosen.sum() * everyone // (chosen.shape[0] * chosen.shape[1]))

        moved = statement.value if isinstance(statement, nodes.Store) else None
        moved, lanes = getattr(statement, "result", moved), population(mask)
        elements = lanes * moved.width if moved is not None else 0
        if isinstance(statement, nodes.Load | nodes.Store) and statement.mask is not None:
            elements = population(both(mask, self.value(statement.mask)))
        counts.add(statement, lanes, elements, self._cohort.kernel.lanes)
