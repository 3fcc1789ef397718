"""Allocates and frees the segments of a call's scratch."""

from __future__ import annotations

from trivet.ir import dtypes
from trivet.kir.nodes import LOCAL_ALIGNMENT, Kernel
from trivet.runtime.table import SEGMENT_CAPACITY, SEGMENT_WANTED, Pool, Register, Status
from trivet.targets.cpu.driver.function import Function

_HUGE_PAGE = 2 << 20
_LARGEST_PAGE = 64 << 10
_MADV_DONTNEED, _MADV_HUGEPAGE = 4, 14


def functions() -> list[Kernel]:
    return [_reserve(), _release()]


def _reserve() -> Kernel:
    f = Function("reserve", 3)
    registers, segment, size = f.parameters
    pool, own = f.get(registers, Register.POOL), registers + segment * 8
    capacity = f.get(own, SEGMENT_CAPACITY)
    with f.when(size > capacity):
        f.set(registers, Register.FOUND, size)
        room = f.get(registers, Register.ROOM) + capacity
        f.leave_if(size > room, Status.OVER_LIMIT)
        f.system("@release", registers, segment)
        huge = size >= _HUGE_PAGE
        alignment = f.select(huge, f.index(_HUGE_PAGE), LOCAL_ALIGNMENT)
        error = f.library(pool, Pool.ALLOCATE, own, alignment, size)
        f.leave_if(error.cast(dtypes.i32).differs(0), Status.OUT_OF_MEMORY)
        f.set(own, SEGMENT_CAPACITY, size)
        f.set(registers, Register.ROOM, room - size)
        with f.when(huge):  # only whole huge pages inside the range are used, so none overhangs
            f.library(pool, Pool.ADVISE, f.get(own, 0), size, _MADV_HUGEPAGE)
    f.set(own, SEGMENT_WANTED, f.apply("max", f.get(own, SEGMENT_WANTED), size))
    return f.finish()


def _release() -> Kernel:
    """Frees a segment. Its pages go back to the system, even if the allocator would keep them."""
    f = Function("release", 2)
    registers, segment = f.parameters
    pool, own = f.get(registers, Register.POOL), registers + segment * 8
    address, capacity = f.get(own, 0), f.get(own, SEGMENT_CAPACITY)
    first = (address + (_LARGEST_PAGE - 1)) & -_LARGEST_PAGE
    end = (address + capacity) & -_LARGEST_PAGE
    with f.when(first < end):
        f.library(pool, Pool.ADVISE, first, end - first, _MADV_DONTNEED)
    f.set(own, 0, 0)
    f.set(own, SEGMENT_CAPACITY, 0)
    f.library(pool, Pool.FREE, address)
    f.set(registers, Register.ROOM, f.get(registers, Register.ROOM) + capacity)
    return f.finish()
