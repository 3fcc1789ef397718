"""The fingerprint of a model: all that decides its output bits, and nothing else."""

from __future__ import annotations

import numpy as np
from blake3 import blake3

from trivet.ir.graph import Module, Value
from trivet.ir.printer import format_constant, format_graph
from trivet.kir.summation import NUMERICS_VERSION


def fingerprint(module: Module, numerics: object = NUMERICS_VERSION) -> str:
    """Hashes the numerics version, the graph and the weights. Node names do not count."""
    digests: dict[Value, str] = {}

    def constant(value: Value) -> str:
        if value not in digests:
            digests[value] = f"{value.type}:{_digest(value)}"
        return digests[value]

    names = [parameter.name for parameter in module.parameters], module.output_names
    text = format_graph(module.graph, origins=False, constant=constant)
    return blake3(f"{numerics}\n{names}\n{module.states}\n{text}".encode()).hexdigest()


def _digest(value: Value) -> str:
    array = value.array
    if array is None:
        return format_constant(value)
    # Hashing in the order of memory saves copying weights that are transposed views.
    order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
    data = np.ascontiguousarray(array.transpose(order)).reshape(-1).view(np.uint8)
    return f"{order}{blake3(data.data).hexdigest()}"
