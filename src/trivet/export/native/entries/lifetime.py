"""`describe`, `load` and `unload`. Each loaded model has a pool of its own, so it can join it."""

from __future__ import annotations

from trivet.export.native.abi import Options, Outcome
from trivet.export.native.entries import frames, processor
from trivet.export.native.entries.frames import LINE, Frame, Model, pool_of
from trivet.export.native.entries.routine import Routine
from trivet.kir.nodes import Expr
from trivet.runtime.table import LIBRARY, MOST_THREADS, Pool, Seat, State
from trivet.targets.cpu.driver.team import call_worker, seat

# Linux's, on both architectures and in both glibc and musl.
_CLOCK_MONOTONIC, _SIG_SETMASK, _SC_PAGESIZE, _SC_PHYS_PAGES = 1, 2, 30, 85
_SIGSET_WORDS = 16


def describe(f: Routine) -> None:
    f.give(f.address(f.catalogue.description))


def load(f: Routine, given: Expr, result: Expr, error: Expr) -> None:
    options = f.system("stack", Options.WORDS)
    f.refuse_null(result, "model", "pass the address of a pointer")
    f.set(result, 0, 0)
    f.attempt(processor.check_cpu, error)
    f.libc("memset", options, 0, 8 * Options.WORDS)
    with f.when(given.differs(0)):
        f.libc("memcpy", options, given, 8 * Options.WORDS)
    _check_options(f, options)
    chosen = f.variable(f.get(options, Options.THREADS))
    with f.when(chosen.value.equals(0)):
        chosen.value = f.call(processor.available_threads)
    threads, limit = chosen.value, f.size(options, Options.MEMORY_LIMIT)

    workers = seat(pool_of(f.index(0)), threads)
    model = f.allocate(size := workers + 8 * threads, LINE)
    f.libc("memset", model, 0, size)
    # Past this, the system would end the process, and not refuse an allocation.
    physical = f.libc("sysconf", _SC_PHYS_PAGES) * f.libc("sysconf", _SC_PAGESIZE)
    f.set(model, Model.ROOM, f.select(limit.equals(0), physical, f.apply("min", limit, physical)))
    f.set(model, Model.LIMITED, limit)
    f.set(model, Model.TIMEOUT, f.size(options, Options.TIMEOUT_NS))
    f.set(model, Model.PROCESS, f.libc_int("getpid"))
    f.set(model, Model.WORKERS, model + workers)
    failure = f.call(start_pool, model, threads)
    with f.when(failure.differs(0)):
        started = f.get(model, Model.THREADS)
        message = "thread %lld could not be started: %s.\nFix: set threads to %lld."
        f.say(message, started + 1, f.libc("strerror", failure), started)
        f.call(unload, model)
        f.give(Outcome.THREAD_FAILED)
    f.set(result, 0, model)
    f.succeed()


def _check_options(f: Routine, options: Expr) -> None:
    f.refuse_if(
        f.size(options, Options.THREADS) > MOST_THREADS,
        Outcome.INVALID_ARGUMENT,
        f"threads is %llu, but must be at most {MOST_THREADS}.\nFix: give fewer, or 0 for all.",
        f.get(options, Options.THREADS),
    )
    with f.each(Options.WORDS - Options.RESERVED) as word:
        f.refuse_if(
            f.get(options, word + Options.RESERVED).differs(0),
            Outcome.INVALID_ARGUMENT,
            "the reserved fields of the options are not 0.\nFix: start from a zeroed struct.",
        )


def start_pool(f: Routine, model: Expr, threads: Expr) -> None:
    """Gives the error number with which a worker could not be started, or 0."""
    blocked, mask = f.system("stack", _SIGSET_WORDS), f.system("stack", _SIGSET_WORDS)
    pool, worker = pool_of(model), f.address(f.catalogue.driver["worker"])
    for position, name in enumerate(LIBRARY):
        f.set(pool, position, f.imported(name))
    f.set(pool, Pool.CLOCK, _CLOCK_MONOTONIC)
    f.set(model, Model.THREADS, 1)
    # A thread inherits this mask, which leaves signals to the program's own threads.
    f.libc("sigfillset", blocked)
    f.libc("pthread_sigmask", _SIG_SETMASK, blocked, mask)
    failure = f.variable(f.index(0))
    with f.count(1, threads) as number, f.when(failure.value.equals(0)):
        its, handle = seat(pool, number), f.get(model, Model.WORKERS) + 8 * number
        f.set(its, Seat.NUMBER, number)
        failure.value = f.libc_int("pthread_create", handle, 0, worker, its)
        f.set(model, Model.THREADS, f.select(failure.value.equals(0), number + 1, number))
    f.libc("pthread_sigmask", _SIG_SETMASK, mask, 0)
    f.give(failure.value)


def unload(f: Routine, model: Expr) -> None:
    f.leave_if(model.equals(0), 0)
    pool, threads = pool_of(model), frames.threads_of(f, model)
    with f.count(1, threads) as number:
        call_worker(f, pool, seat(pool, number), State.ENDED)
    with f.count(1, threads) as number:
        f.libc("pthread_join", f.get(f.get(model, Model.WORKERS), number), 0)
    rest = f.variable(f.get(model, Model.FRAMES))
    with f.as_long_as(lambda: rest.value.differs(0)):
        frame = rest.value
        rest.value = f.get(frame, Frame.NEXT)
        f.call(frames.trim, frame, 1, 0)
        f.libc("free", frame)
    f.libc("free", model)


FUNCTIONS = (describe, load, start_pool, unload)
