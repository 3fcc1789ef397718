"""Runs a launch's grid: on the calling thread alone, or with a team of the pool's workers.

The caller gives each thread of the team a share of the grid, and a thread that finishes its own
takes from the others'. The caller waits only for workers that joined, so one that is asleep or has
no core delays nobody. A call that finds the pool busy works alone.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from trivet.kir.nodes import Expr, Kernel, Operand
from trivet.runtime.table import LAUNCH_HEADER, Pool, Register, Seat, State, Status
from trivet.targets.cpu.driver.function import Function

_SPINS = 20_000
"""How long a worker looks for the next job before it sleeps: under a millisecond."""
_SPINS_PER_YIELD = 512
_LATE = -1


class _Job(enum.IntEnum):
    """The words that describe a launch, on its caller's stack."""

    KERNEL = 0
    TEAM = 1
    SCRATCH = 2
    STRIDE = 3
    DEADLINE = 4
    CHECK = 5
    """The first check that a workgroup failed, plus 1, or `_LATE`. The value that failed it."""
    VALUE = 6
    ARGUMENTS = 7


def functions() -> list[Kernel]:
    return [_launch(), _work(), _workgroup(), _worker(), _now()]


def seat(pool: Expr, number: Operand) -> Expr:
    return pool + (number * Seat.WORDS + Pool.SEATS) * 8


def call_worker(f: Function, pool: Expr, its: Expr, state: State) -> None:
    """Gives the idle worker of a seat a new state, and wakes it if it sleeps."""
    f.set(its, Seat.STATE, state, "exchange")
    with f.when(f.get(its, Seat.ASLEEP, "load_atomic").differs(0)):
        with _locked(f, pool):
            f.set(its, Seat.ASLEEP, 0, "exchange")
        f.library(pool, Pool.SIGNAL, its + Seat.WAKE * 8)


def _launch() -> Kernel:
    """Runs a kernel's whole grid, and gives a status."""
    f = Function("launch", 2)
    at, registers = f.parameters
    site, offset, *indirect, count = (f.get(at, word) for word in range(1, LAUNCH_HEADER))
    grid, scratch, stride = (f.get(registers, register) for register in indirect)
    pool = f.get(registers, Register.POOL)
    team = f.apply("min", grid, f.get(registers, Register.THREADS))
    job = f.system("stack", count + _Job.ARGUMENTS)
    f.set(job, _Job.KERNEL, f.get(registers, Register.CODE) + offset)
    f.set(job, _Job.TEAM, team)
    f.set(job, _Job.SCRATCH, scratch)
    f.set(job, _Job.STRIDE, stride)
    f.set(job, _Job.DEADLINE, f.get(registers, Register.DEADLINE))
    f.set(job, _Job.CHECK, 0)
    with f.count(0, count) as i:
        f.set(job, i + _Job.ARGUMENTS, f.get(registers, f.get(at, i + LAUNCH_HEADER)))

    done = f.variable(f.index(0))
    with f.when(team > 1), f.when(f.replace(pool, Pool.OWNED, 0, 1)):
        _share_out(f, pool, job, grid, team)
        f.set(pool, Pool.OWNED, 0, "store_release")
        done.value = grid
    with f.as_long_as(lambda: (done.value < grid) & f.get(job, _Job.CHECK).equals(0)):
        f.system("@workgroup", pool, job, done.value, scratch)
        done.value += 1

    check = f.get(job, _Job.CHECK)
    f.leave_if(check.equals(0), Status.DONE)
    f.leave_if(check.equals(_LATE), Status.TIMED_OUT)
    f.set(registers, Register.SITE, site + check - 1)
    f.set(registers, Register.FOUND, f.get(job, _Job.VALUE))
    f.system("return", Status.FAILED)
    return f.finish()


def _share_out(f: Function, pool: Expr, job: Expr, grid: Expr, team: Expr) -> None:
    with f.count(0, team) as number:
        f.set(seat(pool, number), Seat.JOB, job)
        f.set(seat(pool, number), Seat.NEXT, grid * number / team)
        f.set(seat(pool, number), Seat.END, grid * (number + 1) / team)
    with f.count(1, team) as number:
        call_worker(f, pool, seat(pool, number), State.CALLED)
    f.system("@work", pool, 0)
    with f.count(1, team) as number:
        its = seat(pool, number)
        with f.when(_is(f, its, State.CALLED)):
            f.replace(its, Seat.STATE, State.CALLED, State.IDLE)
        _spin(f, pool, lambda turns: _is(f, its, State.WORKING))


def _work() -> Kernel:
    """Runs workgroups until none is left or one fails, beginning with this thread's share."""
    f = Function("work", 2)
    pool, number = f.parameters
    job = f.get(seat(pool, number), Seat.JOB)
    team = f.get(job, _Job.TEAM)
    scratch = f.get(job, _Job.SCRATCH) + number * f.get(job, _Job.STRIDE)
    with f.count(0, team) as turn:
        after = number + turn
        share = seat(pool, f.select(after < team, after, after - team))
        end = f.get(share, Seat.END)
        # Looking first leaves a finished share's line in every cache that has it.
        with f.as_long_as(lambda: f.get(share, Seat.NEXT, "load_atomic") < end):
            workgroup = f.set(share, Seat.NEXT, 1, "fetch_add")
            with f.when(workgroup < end):
                f.system("@workgroup", pool, job, workgroup, scratch)
                f.leave_if(f.get(job, _Job.CHECK, "load_atomic").differs(0), 0)
    return f.finish()


def _workgroup() -> Kernel:
    """Runs one workgroup unless the call's time is up, and notes a failure in the job."""
    f = Function("workgroup", 4)
    pool, job, workgroup, scratch = f.parameters
    found, deadline = f.system("stack", 1), f.get(job, _Job.DEADLINE)
    with f.when(deadline.differs(0)), f.when(f.system("@now", pool) > deadline):
        f.replace(job, _Job.CHECK, 0, _LATE)
        f.system("return", 0)
    arguments = job + _Job.ARGUMENTS * 8
    check = f.system("call", f.get(job, _Job.KERNEL), arguments, workgroup, scratch, found)
    with f.when(check.differs(0)), f.when(f.replace(job, _Job.CHECK, 0, check)):
        f.set(job, _Job.VALUE, f.get(found, 0))
    return f.finish()


def _worker() -> Kernel:
    f = Function("worker", 1)
    (own,) = f.parameters
    number = f.get(own, Seat.NUMBER)
    pool = own - seat(f.index(0), number)
    f.system("set_float_mode", f.system("default_float_mode"))
    with f.forever():
        turns = _spin(f, pool, lambda turns: _is(f, own, State.IDLE) & (turns < _SPINS))
        with f.when(turns >= _SPINS):
            _sleep(f, pool, own)
        f.leave_if(_is(f, own, State.ENDED), 0)
        with f.when(f.replace(own, Seat.STATE, State.CALLED, State.WORKING)):
            f.system("@work", pool, number)
            f.set(own, Seat.STATE, State.IDLE, "store_release")
    return f.finish()


def _sleep(f: Function, pool: Expr, own: Expr) -> None:
    """Until the next call. That job may be over by then, but another is likely to follow."""
    with _locked(f, pool):
        f.set(own, Seat.ASLEEP, 1, "exchange")
        with f.when(_is(f, own, State.IDLE)):
            with f.as_long_as(lambda: f.get(own, Seat.ASLEEP, "load_atomic").differs(0)):
                f.library(pool, Pool.WAIT, own + Seat.WAKE * 8, pool + Pool.MUTEX * 8)
        f.set(own, Seat.ASLEEP, 0, "exchange")


def _spin(f: Function, pool: Expr, waiting: Callable[[Expr], Expr]) -> Expr:
    """Waits while `waiting(turns)`, and gives the turns. Now and then it offers up its core."""
    turns = f.variable(f.index(0))
    with f.as_long_as(lambda: waiting(turns.value)):
        turns.value += 1
        f.system("pause")
        with f.when((turns.value & (_SPINS_PER_YIELD - 1)).equals(0)):
            f.library(pool, Pool.YIELD)
    return turns.value


def _now() -> Kernel:
    """The pool's clock, in nanoseconds."""
    f = Function("now", 1)
    (pool,), time = f.parameters, f.system("stack", 2)
    f.library(pool, Pool.TIME, f.get(pool, Pool.CLOCK), time)
    f.system("return", f.get(time, 0) * 1_000_000_000 + f.get(time, 1))
    return f.finish()


def _is(f: Function, its: Expr, state: State) -> Expr:
    return f.get(its, Seat.STATE, "load_atomic").equals(state)


@contextmanager
def _locked(f: Function, pool: Expr) -> Iterator[None]:
    f.library(pool, Pool.LOCK, pool + Pool.MUTEX * 8)
    yield
    f.library(pool, Pool.UNLOCK, pool + Pool.MUTEX * 8)
