"""Runs a kernel in Python, exactly, and reports what machine code would get wrong silently."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from trivet.ir import dims, dtypes
from trivet.ir.dims import Dim, Symbol
from trivet.ir.dtypes import Array
from trivet.kir import nodes, semantics
from trivet.kir.builder import KernelBuilder
from trivet.kir.nodes import Access, Buffer, Expr, Kernel, Type

_NOBODY = -1


class KernelFault(Exception):
    """The kernel left a buffer, read what nobody wrote, or raced with another workgroup."""


class CheckFailed(Exception):
    """The kernel reached a `Fail` statement."""

    def __init__(self, check: int, found: int) -> None:
        super().__init__(check, found)
        self.check, self.found = check, found


def interpret(kernel: Kernel, arrays: Sequence[Array], scalars: Mapping[Symbol, int]) -> None:
    """Runs every workgroup on `arrays`: one flat array for each of the kernel's buffers."""
    machine = _Machine(scalars)
    for buffer, array in zip(kernel.buffers, arrays, strict=True):
        length = dims.evaluate(buffer.length, scalars)
        if array.shape != (length,) or array.dtype != buffer.dtype.numpy:
            raise KernelFault(f"{buffer.name} must be {length} elements of {buffer.dtype}")
        machine.memory[buffer] = _Memory(buffer, array)
    for workgroup in range(dims.evaluate(kernel.grid, scalars)):
        machine.workgroup = machine.symbols[kernel.workgroup] = workgroup
        for buffer in kernel.locals:
            scratch = np.zeros(dims.evaluate(buffer.length, scalars), buffer.dtype.numpy)
            machine.memory[buffer] = _Memory(buffer, scratch)
        machine.run(kernel.body)
    for buffer in kernel.buffers:
        missed = np.flatnonzero(machine.memory[buffer].writer == _NOBODY)
        if buffer.access is Access.WRITE and missed.size:
            raise KernelFault(f"{buffer.name}[{missed[0]}] is never written")


def apply(function: Callable[..., Expr], *arrays: Array) -> Array:
    """What `function(k, *operands)` computes for each element of arrays of one shape."""
    k, machine = KernelBuilder("function"), _Machine({})
    operands = [k.fresh(Type(dtypes.from_numpy(array.dtype), array.size)) for array in arrays]
    machine.values.update(zip(operands, (array.reshape(-1) for array in arrays), strict=True))
    result = function(k, *operands)
    machine.run(k.statements())
    return np.broadcast_to(machine.value(result), arrays[0].size).reshape(arrays[0].shape)


class _Memory:
    """A buffer's elements, and which workgroup last wrote and read each."""

    def __init__(self, buffer: Buffer, array: Array) -> None:
        self.buffer, self.array = buffer, array
        tracked = 0 if buffer.access is Access.READ else array.size
        self.writer = np.full(tracked, _NOBODY)
        self.reader = np.full(tracked, _NOBODY)

    def read(self, places: Array, workgroup: int) -> Array:
        self._refuse(places, (places < 0) | (places >= self.array.size), "is out of bounds")
        if self.buffer.access is not Access.READ:
            writers = self.writer[places]
            self._refuse(places, (writers != _NOBODY) & (writers != workgroup), "is in a race")
            if self.buffer.access is not Access.UPDATE:
                self._refuse(places, writers == _NOBODY, "is read before it is written")
            self.reader[places] = np.where(
                self.reader[places] == _NOBODY, workgroup, self.reader[places]
            )
        return self.array[places]

    def write(self, places: Array, values: Array, workgroup: int) -> None:
        self._refuse(places, (places < 0) | (places >= self.array.size), "is out of bounds")
        for others in (self.writer[places], self.reader[places]):
            self._refuse(places, (others != _NOBODY) & (others != workgroup), "is in a race")
        self.writer[places] = workgroup
        self.array[places] = values

    def _refuse(self, places: Array, wrong: Array, problem: str) -> None:
        if wrong.any():
            raise KernelFault(f"{self.buffer.name}[{places[wrong][0]}] {problem}")


class _Machine:
    def __init__(self, scalars: Mapping[Symbol, int]) -> None:
        self.workgroup = 0
        self.symbols = dict(scalars)
        self.values: dict[Expr | nodes.Variable, Array] = {}
        self.memory: dict[Buffer, _Memory] = {}

    def value(self, expr: Expr) -> Array:
        return self.values[expr] if expr.literal is None else np.full(expr.width, expr.literal)

    def run(self, block: nodes.Block) -> None:
        for statement in block:
            self._step(statement)

    def _step(self, statement: nodes.Statement) -> None:
        match statement:
            case nodes.Let(result, op, operands):
                arrays = [self.value(x) for x in operands]
                self.values[result] = semantics.evaluate(op, arrays, result.dtype)
            case nodes.Shuffle(result, left, right, picks):
                joined = np.concatenate([self.value(left), self.value(right)])
                self.values[result] = joined[list(picks)]
            case nodes.Evaluate(result, index):
                self.values[result] = np.array([dims.evaluate(index, self.symbols)], np.int64)
            case nodes.Bind(symbol, value):
                self._define(symbol, int(self.value(value)[0]))
            case nodes.Load(result, buffer, where, mask):
                places, active = self._places(where, result.width, mask)
                loaded = np.zeros(result.width, buffer.dtype.numpy)
                loaded[active] = self.memory[buffer].read(places[active], self.workgroup)
                self.values[result] = loaded
            case nodes.Store(buffer, where, value, mask):
                places, active = self._places(where, value.width, mask)
                stored = self.value(value)[active]
                self.memory[buffer].write(places[active], stored, self.workgroup)
            case nodes.Assign(variable, value):
                self.values[variable] = self.value(value)
            case nodes.Read(result, variable):
                self.values[result] = self.values[variable]
            case nodes.Loop(counter, start, stop, body):
                for number in range(*(dims.evaluate(end, self.symbols) for end in (start, stop))):
                    self._define(counter, number)
                    self.run(body)
            case nodes.While(running, body):
                while self.values[running][0]:
                    self.run(body)
            case nodes.If(condition, then, otherwise):
                self.run(then if self.value(condition)[0] else otherwise)
            case nodes.Fail(check, found):
                raise CheckFailed(check, int(self.value(found)[0]))
            case nodes.System(_, name, _):
                raise KernelFault(f"'{name}' exists only in machine code")

    def _define(self, symbol: Symbol, number: int) -> None:
        """Indices were simplified on the strength of the symbol's bounds, so they must hold."""
        low, high = symbol.bounds
        if symbol.high is not None and dims.symbols(symbol.high) <= self.symbols.keys():
            high = dims.evaluate(symbol.high, self.symbols)
        if not low <= number <= high:
            raise KernelFault(f"{symbol} is {number}, outside its bounds of {low} to {high}")
        self.symbols[symbol] = number

    def _places(self, where: Dim | Expr, width: int, mask: Expr | None) -> tuple[Array, Array]:
        active = np.ones(width, bool) if mask is None else self.value(mask)
        if isinstance(where, Expr):
            return self.value(where), active
        return dims.evaluate(where, self.symbols) + np.arange(width), active
