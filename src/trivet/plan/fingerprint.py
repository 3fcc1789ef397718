"""The fingerprint of a model: all that decides its output bits, and nothing else."""

from __future__ import annotations

import numpy as np
from blake3 import blake3

from trivet.ir.graph import Module, Value
from trivet.ir.printer import format_constant, format_graph
from trivet.kir.summation import NUMERICS_VERSION

_OWN_NUMERICS = ("reference", "webgpu")
"""The targets that do not promise the bits of docs/numerics.md."""


def fingerprint(source: str, module: Module | None, target: str) -> str:
    """Hashes the numerics version, a digest of the source, and the graph if there is one yet."""
    numerics = target if target in _OWN_NUMERICS else NUMERICS_VERSION
    return blake3(f"{numerics}\n{source}\n{module and _described(module)}".encode()).hexdigest()


def _described(module: Module) -> str:
    """Node names do not count. Weights need not be hashed again if the source's digest has them."""
    digests: dict[Value, str] = {}

    def constant(value: Value) -> str:
        if module.digest:
            return format_constant(value)
        if value not in digests:
            digests[value] = f"{value.type}:{digest(value)}"
        return digests[value]

    names = [parameter.name for parameter in module.parameters], module.output_names
    text = format_graph(module.graph, origins=False, constant=constant)
    return f"{names}\n{module.states}\n{[*map(str, module.guards)]}\n{[*module.texts]}\n{text}"


def digest(value: Value) -> str:
    array = value.array
    if array is None:
        return format_constant(value)
    # Hashing in the order of memory saves copying weights that are transposed views.
    order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
    data = np.ascontiguousarray(array.transpose(order)).reshape(-1).view(np.uint8)
    return f"{order}{blake3(data.data).hexdigest()}"
