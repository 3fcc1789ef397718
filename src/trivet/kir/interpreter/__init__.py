"""Runs a kernel in NumPy, exactly, and reports what machine code would get wrong silently."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from trivet.ir import dims, dtypes
from trivet.ir.dims import Symbol
from trivet.ir.dtypes import Array
from trivet.kir.builder import KernelBuilder
from trivet.kir.faults import Path
from trivet.kir.interpreter.cohort import CheckFailed, Cohort, KernelFault
from trivet.kir.interpreter.machine import Machine
from trivet.kir.interpreter.memory import Memory
from trivet.kir.interpreter.steps import Counts, prepare
from trivet.kir.nodes import Access, Expr, Kernel, Type
from trivet.runtime.memory import Memory as Bytes
from trivet.runtime.memory import check_memory
from trivet.runtime.native import default_float_mode

__all__ = ["CheckFailed", "Counts", "KernelFault", "apply", "interpret", "profile"]

_LANES = 1 << 15
"""That run at once: enough to pay for a call of NumPy, and few enough to stay in a cache."""
_SCRATCH = 1 << 22
"""The most elements of scratch that they have, unless one workgroup needs more."""


def interpret(kernel: Kernel, arrays: Sequence[Array], scalars: Mapping[Symbol, int]) -> None:
    """Runs every workgroup on `arrays`: one flat array for each of the kernel's buffers."""
    _run(kernel, arrays, scalars, None)


def profile(
    kernel: Kernel, arrays: Sequence[Array], scalars: Mapping[Symbol, int]
) -> dict[Path, Counts]:
    """Like `interpret`. Gives what was done in each region, apart from the regions in it."""
    counts: dict[Path, Counts] = {}
    _run(kernel, arrays, scalars, counts)
    return counts


def apply(function: Callable[..., Expr], *arrays: Array) -> Array:
    """What `function(k, *operands)` computes for each element of arrays of one shape."""
    k = KernelBuilder("function")
    operands = [k.fresh(Type(dtypes.from_numpy(array.dtype), array.size)) for array in arrays]
    result, kernel = function(k, *operands), k.finish()
    machine = Machine(Cohort(kernel, 1), {}, {})
    machine.values.update(zip(operands, (x.reshape(1, 1, -1) for x in arrays), strict=True))
    machine.run(prepare(kernel.body, kept=result))
    return np.broadcast_to(machine.value(result)[0, 0], arrays[0].size).reshape(arrays[0].shape)


def _run(
    kernel: Kernel,
    arrays: Sequence[Array],
    scalars: Mapping[Symbol, int],
    counts: dict[Path, Counts] | None,
) -> None:
    grid = dims.evaluate(kernel.grid, scalars)
    cohort, memory, steps = Cohort(kernel, grid), {}, prepare(kernel.body)
    for buffer, array in zip(kernel.buffers, arrays, strict=True):
        length = dims.evaluate(buffer.length, scalars)
        if array.shape != (length,) or array.dtype != buffer.dtype.numpy:
            raise cohort.fault("a wrong buffer", f"{buffer.name} must be {buffer.dtype}[{length}]")
        memory[buffer] = Memory(buffer, array, cohort)
    scratch = {b: max(dims.evaluate(b.length, scalars), 0) for b in kernel.locals + kernel.shared}
    each = {b: n * (kernel.lanes if b.access is Access.LOCAL else 1) for b, n in scratch.items()}
    check_memory(Bytes(0, sum(n * b.dtype.size for b, n in each.items()), 0, exact=False), None)
    together = max(min(_LANES // kernel.lanes, _SCRATCH // (sum(each.values()) + 1)), 1)
    with default_float_mode():
        for first in range(0, grid, together):
            cohort.begin(first, min(together, grid - first))
            for buffer, length in each.items():
                fresh = np.zeros(length * cohort.workgroups, buffer.dtype.numpy)
                memory[buffer] = Memory(buffer, fresh, cohort)
            Machine(cohort, scalars, memory, counts).run(steps)
    for buffer in kernel.buffers:
        memory[buffer].check_written()
