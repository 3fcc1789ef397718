"""Builds the driver's functions, which compute on machine words and call the C library."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from trivet.ir import dtypes
from trivet.ir.dims import Symbol
from trivet.kir import nodes
from trivet.kir.builder import KernelBuilder
from trivet.kir.nodes import Expr, Kernel, Operand, Type
from trivet.runtime.table import Pool

_WORD = Type(dtypes.i64)


class Function(KernelBuilder):
    """A function of 64-bit words, some of which are addresses."""

    def __init__(self, name: str, count: int) -> None:
        super().__init__(name)
        self._parameters = tuple(Symbol(f"parameter{i}", None) for i in range(count))
        self.parameters = list(map(self.index, self._parameters))

    def finish(self) -> Kernel:
        return replace(super().finish(), scalars=self._parameters)

    def system(self, name: str, *operands: Operand) -> Expr:
        result = self.fresh(_WORD)
        self.append(nodes.System(result, name, tuple(self.typed(x, _WORD) for x in operands)))
        return result

    def get(self, base: Expr, word: Operand, how: str = "load") -> Expr:
        return self.system(how, base + word * 8)

    def set(self, base: Expr, word: Operand, value: Operand, how: str = "store") -> Expr:
        return self.system(how, base + word * 8, value)

    def replace(self, base: Expr, word: Operand, old: Operand, new: Operand) -> Expr:
        """Atomically stores `new` in a word if it holds `old`, and tells whether it did."""
        return self.system("compare_exchange", base + word * 8, old, new).equals(old)

    def library(self, pool: Expr, function: Pool, *operands: Operand) -> Expr:
        return self.system("call", self.get(pool, function), *operands)

    def leave_if(self, condition: Expr, result: Operand) -> None:
        with self.when(condition):
            self.system("return", result)

    @contextmanager
    def count(self, start: int, stop: Expr) -> Iterator[Expr]:
        with self.loop(start, self.bind(stop, "stop")) as counter:
            yield self.index(counter)

    @contextmanager
    def as_long_as(self, condition: Callable[[], Expr]) -> Iterator[None]:
        running = self.variable(condition())
        with self.repeat(running):
            yield
            running.value = condition()

    @contextmanager
    def forever(self) -> Iterator[None]:
        with self.repeat(self.variable(self.constant(True, dtypes.boolean))):
            yield
