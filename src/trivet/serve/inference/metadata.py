"""What a graph looks like through the protocol."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from trivet.errors import UnsupportedError
from trivet.serve.inference.tensors import datatype_of

if TYPE_CHECKING:
    from trivet.api.model import Model
    from trivet.runtime.executable import TensorSpec

VERSION = "1"
"""Each model's only one."""
_PLATFORM = "trivet"


class Ports:
    """The inputs and outputs that the protocol can carry, by name."""

    def __init__(self, name: str, model: Model) -> None:
        self.name = name
        self.inputs = {spec.name: spec for spec in model.inputs if datatype_of(spec)}
        self.outputs = {spec.name: spec for spec in model.outputs if datatype_of(spec)}
        lacking = [x for x in model.inputs if x.name not in self.inputs and not x.optional]
        if lacking or not self.outputs:
            raise UnsupportedError(
                f"the model {name!r} has {', '.join(map(str, lacking or model.outputs))}, but the "
                f"Open Inference Protocol carries only tensors of real numbers and strings.\n"
                f"Fix: export the model with such inputs and outputs."
            )

    def metadata(self) -> dict[str, Any]:
        def described(spec: TensorSpec) -> dict[str, Any]:
            return {"name": spec.name, "datatype": datatype_of(spec), "shape": _shape(spec)}

        return {
            "name": self.name,
            "versions": [VERSION],
            "platform": _PLATFORM,
            "inputs": [*map(described, self.inputs.values())],
            "outputs": [*map(described, self.outputs.values())],
        }

    def configuration(self) -> dict[str, Any]:
        """Triton's. A `max_batch_size` of 0 says that the shapes have no implied first axis."""

        def described(spec: TensorSpec) -> dict[str, Any]:
            kind = f"TYPE_{datatype_of(spec)}".replace("BYTES", "STRING")
            return {"name": spec.name, "data_type": kind, "dims": _shape(spec)}

        return {
            "name": self.name,
            "platform": _PLATFORM,
            "backend": _PLATFORM,
            "max_batch_size": 0,
            "input": [described(x) | {"optional": x.optional} for x in self.inputs.values()],
            "output": [*map(described, self.outputs.values())],
        }


def _shape(spec: TensorSpec) -> list[int]:
    """The protocol has no word for an open rank."""
    return [-1] if spec.shape is None else [n if isinstance(n, int) else -1 for n in spec.shape]
