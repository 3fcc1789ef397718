"""The table of steps: the instructions of the native step loop, and the state that it shares.

The loop is a machine with 64-bit registers, which hold sizes and addresses. An instruction is an
opcode and its operands, all registers unless they are said to be numbers.
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Sequence


class Opcode(enum.IntEnum):
    ADD = 0
    """result, a, b. So are the five that follow. A divisor below 1 counts as 1."""
    MULTIPLY = 1
    DIVIDE = 2
    REMAINDER = 3
    MINIMUM = 4
    MAXIMUM = 5
    REQUIRE = 6
    """site number, a, b: fails unless a <= b."""
    LAUNCH = 7
    """first site number, code offset, grid, scratch, scratch per thread, count, arguments..."""
    RESERVE = 8
    """segment, bytes: makes the segment at least this large. Its contents may be lost."""
    SWAP = 9
    """a, b."""
    READ_SIZE = 10
    """result, address of an i64."""
    JUMP_UNLESS = 11
    """address of a bool, position in the table."""
    JUMP = 12
    """position in the table."""
    HOST = 13
    """site number: leaves the loop for a step that runs in Python."""
    RETURN = 14
    TALLY = 15
    """ledger, entry, a, b: the first two hold addresses. Adds to the entry's four words the
    nanoseconds since the time at the ledger, 1, a and b, and leaves the time there."""


LAUNCH_HEADER = 7
LARGEST_SIZE = 2**61
"""Arithmetic that passes this fails, so no size or offset ever wraps."""
SEGMENT_CAPACITY, SEGMENT_WANTED, SEGMENT_REGISTERS = 1, 2, 3
"""After the register of a segment's address come its bytes, and the most that a step asked for."""


class Register(enum.IntEnum):
    """The registers that mean the same in every table."""

    ZERO = 0
    THREADS = 1
    CODE = 2
    POOL = 3
    ROOM = 4
    """How many more bytes segments may take."""
    SITE = 5
    """After a failure, the site at which it happened."""
    FOUND = 6
    """After a failure, the index that was out of range or the bytes that were wanted."""
    RESUME = 7
    """The position in the table at which to start, which the loop sets when it has more to do."""
    DEADLINE = 8
    """When the call's time is up, in nanoseconds of the pool's clock. 0 is never."""
    FIRST_FREE = 9


class Status(enum.IntEnum):
    DONE = 0
    FAILED = 1
    OVER_LIMIT = 2
    OUT_OF_MEMORY = 3
    OVERFLOW = 4
    TIMED_OUT = 5
    PAUSED = 6
    """The call has run for a while, and lets Python handle any signal before it goes on."""
    HOST = 7


class Pool(enum.IntEnum):
    """The 64-bit words of the thread pool. Those that threads contend for have a line each."""

    LOCK = 0
    """The first of the functions of the C library that `LIBRARY` names, in order."""
    UNLOCK = 1
    WAIT = 2
    SIGNAL = 3
    YIELD = 4
    ALLOCATE = 5
    FREE = 6
    ADVISE = 7
    TIME = 8
    CLOCK = 15
    """The clock that `TIME` is asked for."""
    MUTEX = 16
    OWNED = 32
    """1 while a call is using the workers."""
    SEATS = 48
    """A `Seat` for each thread. The calling thread has the first."""


class Seat(enum.IntEnum):
    STATE = 0
    NEXT = 1
    """The next workgroup of this thread's share of the grid, and the end of that share."""
    END = 2
    ASLEEP = 3
    NUMBER = 4
    JOB = 5
    """The address of the launch's description."""
    WAKE = 8
    """A condition variable."""
    WORDS = 16


class State(enum.IntEnum):
    """What a worker is about."""

    IDLE = 0
    CALLED = 1
    """It may join a launch. The caller takes this back once no workgroup is left."""
    WORKING = 2
    ENDED = 3


LIBRARY = (
    "pthread_mutex_lock",
    "pthread_mutex_unlock",
    "pthread_cond_wait",
    "pthread_cond_signal",
    "sched_yield",
    "posix_memalign",
    "free",
    "madvise",
    "clock_gettime",
)
MOST_THREADS = 1024
POOL_WORDS = Pool.SEATS + Seat.WORDS * MOST_THREADS

ARITHMETIC: dict[int, Callable[[int, int], int]] = {
    Opcode.ADD: operator.add,
    Opcode.MULTIPLY: operator.mul,
    Opcode.DIVIDE: lambda a, b: a // max(b, 1),
    Opcode.REMAINDER: lambda a, b: a % max(b, 1),
    Opcode.MINIMUM: min,
    Opcode.MAXIMUM: max,
}


def work_out_sizes(sizing: Sequence[int], registers: list[int]) -> int | None:
    """Runs the first part of a table on `registers`. Gives the site of a guard that fails."""
    words = iter(sizing)
    for opcode, first, a, b in zip(words, words, words, words, strict=True):
        if opcode != Opcode.REQUIRE:
            registers[first] = ARITHMETIC[opcode](registers[a], registers[b])
        elif registers[a] > registers[b]:
            return first
    return None
