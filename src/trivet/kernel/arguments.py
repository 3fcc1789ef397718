"""Checks the arrays that a kernel is run on, and makes those that it gives back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from trivet.errors import InputError
from trivet.ir.dtypes import Array
from trivet.kernel.built import Kernel, Parameter
from trivet.runtime.arguments import as_array
from trivet.runtime.executable import TensorSpec
from trivet.runtime.memory import Memory, check_memory, out_of_memory


def arrays_for(kernel: Kernel, given: Mapping[str, Any]) -> list[Array]:
    """A flat array for each buffer. Those that the kernel may change are new."""
    wanted = {x.name: x for x in kernel.buffers if x.access != "write"}
    _check_names(kernel, wanted, given)
    inputs = {name: _flat(buffer, given[name]) for name, buffer in wanted.items()}
    size = sum(x.length * x.dtype.itemsize for x in kernel.buffers if x.access != "read")
    check_memory(Memory(0, 0, size, exact=True), None)
    try:
        made = {x.name: np.zeros(x.length, x.dtype) for x in kernel.buffers if x.access == "write"}
        made |= {name: x.copy() for name, x in inputs.items() if wanted[name].access == "update"}
    except MemoryError:
        raise out_of_memory(size) from None
    arrays = inputs | made
    return [arrays[x.name] for x in kernel.buffers]


def results_of(kernel: Kernel, arrays: list[Array]) -> dict[str, Array]:
    return {b.name: x for b, x in zip(kernel.buffers, arrays, strict=True) if b.access != "read"}


def _check_names(kernel: Kernel, wanted: Mapping[str, Parameter], given: object) -> None:
    if not isinstance(given, Mapping):
        problem = f"takes its arrays by name, not as a {type(given).__name__}"
    elif unknown := [name for name in given if name not in wanted]:
        written = any(x.name == unknown[0] for x in kernel.buffers)
        problem = f"{'only writes' if written else 'has no buffer'} {unknown[0]!r}"
    elif missing := [repr(name) for name in wanted if name not in given]:
        problem = f"needs {', '.join(missing)}, which this call lacks"
    else:
        return
    listed = "; ".join(map(str, wanted.values())) or "nothing in it"
    raise InputError(f"kernel {kernel.name!r} {problem}.\nFix: pass a dict with {listed}.")


def _flat(buffer: Parameter, given: Any) -> Array:
    array = as_array(TensorSpec(buffer.name, buffer.dtype, None), given)
    if array.size != buffer.length:
        raise InputError(
            f"input {buffer.name!r} has shape {array.shape}, which makes {array.size:,} elements, "
            f"but must have {buffer.length:,}.\n"
            f"Fix: pass that many, in any shape, or build the kernel for this size."
        )
    return array.reshape(-1)
