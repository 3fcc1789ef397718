"""The step loop, which walks a table: sizes, launches, branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from trivet.ir import dtypes
from trivet.kir.nodes import Expr, Kernel, Operand
from trivet.runtime.table import LARGEST_SIZE, LAUNCH_HEADER, Opcode, Register, Status
from trivet.targets.cpu.driver.function import Function

_STINT = 200_000_000
"""The nanoseconds for which it runs before its caller gets a chance to see Ctrl-C."""


def functions() -> list[Kernel]:
    return [_run(), _steps()]


def _run() -> Kernel:
    """The one entry of a call. Other libraries change the floating-point mode, so it sets it."""
    f = Function("run", 2)
    mode = f.system("float_mode")
    f.system("set_float_mode", f.system("default_float_mode"))
    status = f.system("@steps", *f.parameters)
    f.system("set_float_mode", mode)
    f.system("return", status)
    return f.finish()


def _steps() -> Kernel:
    f = Function("steps", 2)
    table, registers = f.parameters
    position = f.variable(table + f.get(registers, Register.RESUME) * 8)
    pool, deadline = f.get(registers, Register.POOL), f.get(registers, Register.DEADLINE)
    pause_at = f.variable(f.index(0))

    def suspend(status: Status) -> None:
        f.set(registers, Register.RESUME, (position.value - table) >> 3)
        f.system("return", status)

    def heed_clock() -> None:
        time = f.system("@now", pool)
        f.leave_if(deadline.differs(0) & (time > deadline), Status.TIMED_OUT)
        pause_at.value = f.select(pause_at.value.equals(0), time + _STINT, pause_at.value)
        with f.when(time > pause_at.value):
            suspend(Status.PAUSED)

    with f.forever():
        at = position.value
        opcode, first, second, third = (f.get(at, word) for word in range(4))

        @contextmanager
        def case(code: Opcode, words: Operand) -> Iterator[None]:
            with f.when(opcode.equals(code)):
                position.value = at + words * 8
                yield

        with f.when(opcode <= Opcode.REQUIRE):
            a, b = f.get(registers, second), f.get(registers, third)
            for code, compute in _ARITHMETIC.items():
                with case(code, 4):
                    f.set(registers, first, compute(f, a, b))
            with case(Opcode.REQUIRE, 4), f.when(a > b):
                f.set(registers, Register.SITE, first)
                f.system("return", Status.FAILED)
        with case(Opcode.LAUNCH, LAUNCH_HEADER):
            position.value += f.get(at, LAUNCH_HEADER - 1) * 8
            status = f.system("@launch", at, registers)
            f.leave_if(status.differs(0), status)
            grid = f.get(registers, third)
            with f.when(grid > 1):  # reading the clock would slow the smallest steps
                heed_clock()
        with case(Opcode.RESERVE, 3):
            status = f.system("@reserve", registers, first, f.get(registers, second))
            f.leave_if(status.differs(0), status)
        with case(Opcode.SWAP, 3):
            a, b = f.get(registers, first), f.get(registers, second)
            f.set(registers, first, b)
            f.set(registers, second, a)
        with case(Opcode.READ_SIZE, 3):
            f.set(registers, first, f.get(f.get(registers, second), 0))
        with case(Opcode.JUMP_UNLESS, 3):
            with f.when(f.system("load_byte", f.get(registers, first)).equals(0)):
                position.value = table + second * 8
        with case(Opcode.JUMP, 2):
            position.value = table + first * 8
            with f.when(position.value <= at):
                heed_clock()
        with case(Opcode.HOST, 2):
            f.set(registers, Register.SITE, first)
            suspend(Status.HOST)
        with case(Opcode.TALLY, 5):
            ledger, entry, a, b = (f.get(registers, f.get(at, word)) for word in range(1, 5))
            time = f.system("@now", pool)
            for word, amount in enumerate((time - f.get(ledger, 0), f.index(1), a, b)):
                f.set(entry, word, f.get(entry, word) + amount)
            f.set(ledger, 0, time)
        f.leave_if(opcode.equals(Opcode.RETURN), Status.DONE)
    return f.finish()


def _checked(op: str) -> Callable[[Function, Expr, Expr], Expr]:
    def compute(f: Function, a: Expr, b: Expr) -> Expr:
        estimate = f.apply(op, a.cast(dtypes.f64), b.cast(dtypes.f64))
        f.leave_if(abs(estimate) > float(LARGEST_SIZE), Status.OVERFLOW)
        return f.apply(op, a, b)

    return compute


def _quotient(f: Function, a: Expr, b: Expr) -> Expr:
    sign = a >> 63
    return ((a ^ sign) / f.apply("max", b, 1)) ^ sign


_ARITHMETIC: dict[Opcode, Callable[[Function, Expr, Expr], Expr]] = {
    Opcode.ADD: _checked("add"),
    Opcode.MULTIPLY: _checked("mul"),
    Opcode.DIVIDE: _quotient,
    Opcode.REMAINDER: lambda f, a, b: a - _quotient(f, a, b) * f.apply("max", b, 1),
    Opcode.MINIMUM: lambda f, a, b: f.apply("min", a, b),
    Opcode.MAXIMUM: lambda f, a, b: f.apply("max", a, b),
}
