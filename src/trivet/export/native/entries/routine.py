"""Builds a function that can reach the object's data and the C library."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from trivet.export.native.abi import MESSAGE_BYTES, Outcome, Tensor
from trivet.export.native.catalogue import Catalogue, Slot
from trivet.export.native.elf import Address
from trivet.export.native.store import Store
from trivet.ir import dtypes
from trivet.kir.nodes import Expr, Operand
from trivet.runtime.table import LARGEST_SIZE
from trivet.targets.cpu.driver.function import Function

Argument = Expr | int | str
"""A string stands for the address of its text."""


class Routine(Function):
    """One that can fail gives an `Outcome`, and takes the address of a `trivet_error` last."""

    def __init__(self, name: str, count: int, catalogue: Catalogue, store: Store) -> None:
        super().__init__(name, count)
        self.catalogue, self.storage = catalogue, store
        self.input_count = len(catalogue.program.signature.inputs)
        self.output_count = len(catalogue.program.signature.outputs)

    def address(self, address: Address) -> Expr:
        return self.system(f"&{self.storage.symbol(address)}")

    def imported(self, name: str) -> Expr:
        """The address of a function of the C library."""
        return self.get(self.address(self.storage.imported(name)), 0)

    def libc(self, name: str, *arguments: Argument) -> Expr:
        return self.system("call", self.imported(name), *map(self._word, arguments))

    def libc_int(self, name: str, *arguments: Argument) -> Expr:
        """For a function that gives an `int`, and so leaves half of the word undefined."""
        return self.libc(name, *arguments).cast(dtypes.i32).cast(dtypes.i64)

    def call(self, function: Callable[..., None], *arguments: Argument) -> Expr:
        return self.system(f"@{function.__name__}", *map(self._word, arguments))

    def drive(self, name: str, *arguments: Expr) -> Expr:
        """Calls a function of the executable's driver."""
        return self.system("call", self.address(self.catalogue.driver[name]), *arguments)

    def attempt(self, function: Callable[..., None], *arguments: Argument) -> None:
        """Calls a function that can fail, and fails with it."""
        outcome = self.call(function, *arguments)
        self.leave_if(outcome.differs(Outcome.OK), outcome)

    def give(self, result: Operand) -> None:
        self.system("return", result)

    def say(self, format: Expr | str, *arguments: Argument) -> None:
        error = self.parameters[-1]
        with self.when(error.differs(0)):
            words = map(self._word, (error, MESSAGE_BYTES, format, *arguments))
            self.system("call_variadic", self.imported("snprintf"), *words)

    def succeed(self) -> None:
        error = self.parameters[-1]
        with self.when(error.differs(0)):
            self.libc("memset", error, 0, 1)
        self.give(Outcome.OK)

    def refuse_if(
        self, condition: Expr, outcome: Outcome, format: str, *arguments: Argument
    ) -> None:
        with self.when(condition):
            self.say(format, *arguments)
            self.give(outcome)

    def refuse_null(self, pointer: Expr, name: str, fix: str) -> None:
        self.refuse_if(pointer.equals(0), Outcome.INVALID_ARGUMENT, f"{name} is NULL.\nFix: {fix}.")

    def allocate(self, size: Expr, alignment: int) -> Expr:
        """Memory that `free` takes back."""
        slot = self.system("stack", 1)
        failed = self.libc_int("posix_memalign", slot, alignment, self.apply("max", size, 1))
        self.refuse_if(failed.differs(0), Outcome.OUT_OF_MEMORY, OUT_OF_MEMORY, size)
        return self.get(slot, 0)

    def size(self, base: Expr, word: int) -> Expr:
        """Reads a `size_t`, as no more than the largest size."""
        value = self.get(base, word).bitcast(dtypes.u64)
        return self.apply("min", value, LARGEST_SIZE).bitcast(dtypes.i64)

    @contextmanager
    def each(self, count: Expr | int) -> Iterator[Expr]:
        with self.count(0, self._word(count)) as number:
            yield number

    @contextmanager
    def each_input(self, tensors: Expr) -> Iterator[tuple[Expr, Expr, Expr]]:
        """The number, the `Tensor` and the `Slot` of each."""
        slots = self.address(self.catalogue.inputs)
        with self.each(self.input_count) as number:
            yield number, tensor_at(tensors, number), record_at(slots, Slot, number)

    @contextmanager
    def each_output(self, tensors: Expr) -> Iterator[tuple[Expr, Expr, Expr]]:
        slots = self.address(self.catalogue.outputs)
        with self.each(self.output_count) as number:
            yield number, tensor_at(tensors, number), record_at(slots, Slot, number)

    def _word(self, argument: Argument) -> Expr:
        if isinstance(argument, str):
            return self.address(self.storage.text(argument))
        return argument if isinstance(argument, Expr) else self.index(int(argument))


OUT_OF_MEMORY = (
    "%lld bytes or more could not be allocated.\nFix: free some memory, or pass smaller inputs."
)


def record_at(records: Expr, layout: type[enum.IntEnum], number: Expr) -> Expr:
    return records + number * (8 * len(layout))


def tensor_at(tensors: Expr, number: Expr) -> Expr:
    return tensors + number * (8 * Tensor.WORDS)
