"""How much of the machine this process may use."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from trivet.errors import ResourceError
from trivet.runtime.table import MOST_THREADS

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def default_isa() -> str | None:
    return os.environ.get("TRIVET_ISA", "").strip().lower() or None


def default_threads() -> int:
    if not (text := os.environ.get("TRIVET_THREADS", "").strip()):
        return available_threads()
    return checked_count("TRIVET_THREADS", int(text) if text.isdecimal() else text, MOST_THREADS)


def checked_count(name: str, given: Any, most: int) -> int:
    whole = isinstance(given, float) and given.is_integer()
    number = int(given) if whole else operator.index(given) if hasattr(given, "__index__") else 0
    if not 1 <= number <= most:
        raise ResourceError(
            f"{name} is {given!r}, but must be a whole number from 1 to {most:,}.\n"
            f"Fix: give such a number, or leave it out."
        )
    return number


def available_threads() -> int:
    """How many threads this process can keep busy, by its affinity and its cgroup's quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = _limits("cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return min(allowed or 1, MOST_THREADS, *(math.ceil(time / period) for time, period in quotas))


@cache
def machine_memory() -> int:
    """The bytes past which the system would end the process, and not refuse an allocation."""
    limits = _limits("memory", ["memory.max"], ["memory.limit_in_bytes"])
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(limit for (limit,) in limits)])


def _limits(controller: str, *versions: list[str]) -> Iterator[list[int]]:
    """The numbers in a controller's files, for our cgroup and each above it that sets a limit."""
    folders = [_CGROUPS, _CGROUPS / controller]
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            own = Path(name.lstrip("/"))
            if not controllers or controller in controllers.split(","):
                root = _CGROUPS / controller if controllers else _CGROUPS
                folders += [root / part for part in (own, *own.parents)]
    for folder in folders:
        for files in versions:
            with suppress(OSError, ValueError):  # no such file, or a limit of "max"
                numbers = [int(n) for file in files for n in (folder / file).read_text().split()]
                if numbers and numbers[0] > 0:
                    yield numbers
