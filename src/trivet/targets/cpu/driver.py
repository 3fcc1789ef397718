"""The native step loop and the pool's workers, in kernel IR. `runtime.table` has their data.

A job is one launch. Its caller gives each thread of the team a share of the grid, and a thread
that finishes its own takes from the others'. The caller waits only for workers that joined, so a
worker that is asleep or descheduled delays nobody. A call that finds the pool busy works alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from trivet.ir import dtypes
from trivet.ir.dims import Symbol
from trivet.kir import nodes
from trivet.kir.builder import KernelBuilder
from trivet.kir.nodes import Expr, Kernel, Operand, Type
from trivet.runtime.table import LARGEST_SIZE, LAUNCH_HEADER, Opcode, Pool, Register, Seat, Status

_WORD = Type(dtypes.i64)
_SPINS = 20_000
"""How long a worker looks for the next job before it sleeps: under a millisecond."""
_SPINS_PER_YIELD = 512
_STINT = 100_000_000
"""The nanoseconds for which a loop runs before Python gets a chance to see Ctrl-C."""
_HUGE_PAGE, _MADV_HUGEPAGE = 2 << 20, 14


def functions() -> list[Kernel]:
    return [build() for build in (_run, _steps, _launch, _work, _reserve, _worker)]


class _Function(KernelBuilder):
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

    def spin(self, pool: Expr, waiting: Callable[[Expr], Expr]) -> None:
        """Waits while `waiting(turns)`, and now and then lets other threads have the core."""
        turns = self.variable(self.index(0))
        with self.as_long_as(lambda: waiting(turns.value)):
            turns.value += 1
            self.system("pause")
            with self.when((turns.value & (_SPINS_PER_YIELD - 1)).equals(0)):
                self.library(pool, Pool.YIELD)


def _seat(pool: Expr, number: Expr) -> Expr:
    return pool + (number * Seat.WORDS + Pool.SEATS) * 8


def _run() -> Kernel:
    """The one entry of a call. Other libraries change the floating-point mode, so it sets it."""
    f = _Function("run", 2)
    mode = f.system("float_mode")
    f.system("set_float_mode", f.system("default_float_mode"))
    status = f.system("@steps", *f.parameters)
    f.system("set_float_mode", mode)
    f.system("return", status)
    return f.finish()


def _steps() -> Kernel:
    f = _Function("steps", 2)
    table, registers = f.parameters
    position = f.variable(table + f.get(registers, Register.RESUME) * 8)
    pool, deadline = f.get(registers, Register.POOL), f.get(registers, Register.DEADLINE)
    times = f.get(registers, Register.TIMES)
    clock, pause_at = f.system("stack", 2), f.variable(f.index(0))

    def now() -> Expr:
        f.library(pool, Pool.TIME, f.get(pool, Pool.CLOCK), clock)
        time = f.get(clock, 0) * 1_000_000_000 + f.get(clock, 1)
        f.leave_if(deadline.differs(0) & (time > deadline), Status.TIMED_OUT)
        return time

    def suspend(status: Status) -> None:
        f.set(registers, Register.RESUME, (position.value - table) >> 3)
        f.system("return", status)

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
            began = f.variable(f.index(0))
            with f.when((deadline | times).differs(0)):
                began.value = now()
            f.leave_if(f.system("@launch", at, registers).differs(0), Status.FAILED)
            with f.when(times.differs(0)):
                spent = times + (at - table)
                f.set(spent, 0, f.get(spent, 0) + now() - began.value)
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
                time = now()
                pause_at.value = f.select(pause_at.value.equals(0), time + _STINT, pause_at.value)
                with f.when(time > pause_at.value):
                    suspend(Status.PAUSED)
        with case(Opcode.HOST, 2):
            f.set(registers, Register.SITE, first)
            suspend(Status.HOST)
        f.leave_if(opcode.equals(Opcode.RETURN), Status.DONE)
    return f.finish()


def _checked(op: str) -> Callable[[_Function, Expr, Expr], Expr]:
    def compute(f: _Function, a: Expr, b: Expr) -> Expr:
        estimate = f.apply(op, a.cast(dtypes.f64), b.cast(dtypes.f64))
        f.leave_if(abs(estimate) > float(LARGEST_SIZE), Status.OVERFLOW)
        return f.apply(op, a, b)

    return compute


def _quotient(f: _Function, a: Expr, b: Expr) -> Expr:
    sign = a >> 63
    return ((a ^ sign) / f.apply("max", b, 1)) ^ sign


_ARITHMETIC: dict[Opcode, Callable[[_Function, Expr, Expr], Expr]] = {
    Opcode.ADD: _checked("add"),
    Opcode.MULTIPLY: _checked("mul"),
    Opcode.DIVIDE: _quotient,
    Opcode.REMAINDER: lambda f, a, b: a - _quotient(f, a, b) * f.apply("max", b, 1),
    Opcode.MINIMUM: lambda f, a, b: f.apply("min", a, b),
    Opcode.MAXIMUM: lambda f, a, b: f.apply("max", a, b),
}


def _launch() -> Kernel:
    """Runs a kernel's whole grid. Gives 1 if one of its checks failed."""
    f = _Function("launch", 2)
    at, registers = f.parameters
    site, offset, *indirect, count = (f.get(at, word) for word in range(1, LAUNCH_HEADER))
    grid, scratch, stride = (f.get(registers, register) for register in indirect)
    kernel, pool = f.get(registers, Register.CODE) + offset, f.get(registers, Register.POOL)
    arguments, found = f.system("stack", count), registers + Register.FOUND * 8
    with f.count(0, count) as i:
        f.set(arguments, i, f.get(registers, f.get(at, i + LAUNCH_HEADER)))

    def fail_unless_zero(check: Expr) -> None:
        with f.when(check.differs(0)):
            f.set(registers, Register.SITE, site + check - 1)
            f.system("return", 1)

    team = f.apply("min", grid, f.get(registers, Register.THREADS))
    with f.when(team > 1), f.when(f.set(pool, Pool.OWNED, 1, "exchange").equals(0)):
        job: dict[Pool, Operand] = {
            Pool.KERNEL: kernel,
            Pool.ARGUMENTS: arguments,
            Pool.TEAM: team,
            Pool.CHECK: 0,
        }
        for word, value in (job | {Pool.SCRATCH: scratch, Pool.STRIDE: stride}).items():
            f.set(pool, word, value)
        _share_out(f, pool, grid, team)
        check = f.get(pool, Pool.CHECK)
        f.set(found, 0, f.get(pool, Pool.VALUE))
        f.set(pool, Pool.OWNED, 0, "exchange")
        fail_unless_zero(check)
        f.system("return", 0)
    with f.count(0, grid) as workgroup:
        fail_unless_zero(f.system("call", kernel, arguments, workgroup, scratch, found))
    return f.finish()


def _share_out(f: _Function, pool: Expr, grid: Expr, team: Expr) -> None:
    with f.count(0, team) as number:
        f.set(_seat(pool, number), Seat.NEXT, grid * number / team)
        f.set(_seat(pool, number), Seat.END, grid * (number + 1) / team)
    epoch = f.set(pool, Pool.EPOCH, 1, "fetch_add") + 1
    with f.count(1, team) as number:
        seat = _seat(pool, number)
        f.set(seat, Seat.CALLED, epoch, "exchange")
        with f.when(f.get(seat, Seat.ASLEEP, "load_atomic").differs(0)):
            f.library(pool, Pool.LOCK, pool + Pool.MUTEX * 8)
            f.library(pool, Pool.SIGNAL, seat + Seat.WAKE * 8)
            f.library(pool, Pool.UNLOCK, pool + Pool.MUTEX * 8)
    f.system("@work", pool, 0)
    f.set(pool, Pool.EPOCH, 1, "fetch_add")
    f.spin(pool, lambda turns: f.get(pool, Pool.ACTIVE, "load_atomic").differs(0))


def _work() -> Kernel:
    """Runs workgroups of the open job until none is left, beginning with this thread's share."""
    f = _Function("work", 2)
    pool, number = f.parameters
    kernel, arguments, team = (f.get(pool, w) for w in (Pool.KERNEL, Pool.ARGUMENTS, Pool.TEAM))
    scratch = f.get(pool, Pool.SCRATCH) + number * f.get(pool, Pool.STRIDE)
    found, workgroup = f.system("stack", 1), f.variable(f.index(0))
    with f.count(0, team) as turn:
        seat = _seat(pool, f.apply("rem", number + turn, team))

        def claim() -> Expr:
            workgroup.value = f.set(seat, Seat.NEXT, 1, "fetch_add")
            return workgroup.value < f.get(seat, Seat.END)

        with f.as_long_as(claim):
            check = f.system("call", kernel, arguments, workgroup.value, scratch, found)
            with f.when(check.differs(0)):
                f.library(pool, Pool.LOCK, pool + Pool.MUTEX * 8)
                f.set(pool, Pool.CHECK, check)
                f.set(pool, Pool.VALUE, f.get(found, 0))
                f.library(pool, Pool.UNLOCK, pool + Pool.MUTEX * 8)
    return f.finish()


def _worker() -> Kernel:
    f = _Function("worker", 1)
    (seat,) = f.parameters
    number = f.get(seat, Seat.NUMBER)
    pool = seat - _seat(f.index(0), number)
    f.system("set_float_mode", f.system("default_float_mode"))
    seen = f.variable(f.index(0))

    def idle() -> Expr:
        return f.get(seat, Seat.CALLED, "load_atomic").equals(seen.value)

    with f.forever():
        f.spin(pool, lambda turns: idle() & (turns < _SPINS))
        with f.when(idle()):
            f.library(pool, Pool.LOCK, pool + Pool.MUTEX * 8)
            f.set(seat, Seat.ASLEEP, 1, "exchange")
            with f.as_long_as(idle):
                f.library(pool, Pool.WAIT, seat + Seat.WAKE * 8, pool + Pool.MUTEX * 8)
            f.set(seat, Seat.ASLEEP, 0, "exchange")
            f.library(pool, Pool.UNLOCK, pool + Pool.MUTEX * 8)
        seen.value = f.get(seat, Seat.CALLED, "load_atomic")
        f.set(pool, Pool.ACTIVE, 1, "fetch_add")
        with f.when(f.get(pool, Pool.EPOCH, "load_atomic").equals(seen.value)):
            f.system("@work", pool, number)
        f.set(pool, Pool.ACTIVE, -1, "fetch_add")
    return f.finish()


def _reserve() -> Kernel:
    f = _Function("reserve", 3)
    registers, segment, size = f.parameters
    pool, capacity = f.get(registers, Register.POOL), f.get(registers, segment + 1)
    f.leave_if(size <= capacity, Status.DONE)
    room = f.get(registers, Register.ROOM) + capacity
    f.set(registers, Register.FOUND, size)
    f.leave_if(size > room, Status.OVER_LIMIT)
    f.library(pool, Pool.FREE, f.get(registers, segment))
    f.set(registers, segment, 0)
    f.set(registers, segment + 1, 0)
    f.set(registers, Register.ROOM, room)
    huge = size >= _HUGE_PAGE
    alignment = f.select(huge, f.index(_HUGE_PAGE), nodes.LOCAL_ALIGNMENT)
    error = f.library(pool, Pool.ALLOCATE, registers + segment * 8, alignment, size)
    f.leave_if(error.cast(dtypes.i32).differs(0), Status.OUT_OF_MEMORY)
    f.set(registers, segment + 1, size)
    f.set(registers, Register.ROOM, room - size)
    with f.when(huge):
        f.library(pool, Pool.ADVISE, f.get(registers, segment), size, _MADV_HUGEPAGE)
    return f.finish()
