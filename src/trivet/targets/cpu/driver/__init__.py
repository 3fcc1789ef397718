"""The native step loop and the pool's workers, in kernel IR. `runtime.table` has their data."""

from __future__ import annotations

from trivet.kir.nodes import Kernel
from trivet.targets.cpu.driver import builtin, loop, segments, team


def portable() -> list[Kernel]:
    """The functions that need only the C library. `run` and `worker` are the entries."""
    return [*loop.functions(), *team.functions(), *segments.functions()]


def functions() -> list[Kernel]:
    """Those, and the entry that Python calls."""
    return [*portable(), *builtin.functions()]
