"""What a family reads: tensors of the shapes that it expects, and a config."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from trivet.errors import ModelError, UnsupportedError
from trivet.frontends.checkpoints.places import Place
from trivet.frontends.checkpoints.tensors import Tensor, Weights
from trivet.runtime.cache.folder import key_of

if TYPE_CHECKING:
    from trivet.ir.dtypes import Array
    from trivet.ops.matrices import Matrix


@dataclass(eq=False, repr=False)
class Checkpoint:
    """Names, layouts and configs are those of transformers, whichever format they came from."""

    name: str
    """For messages."""
    config: dict[str, Any]
    generation: dict[str, Any]
    open_weights: Callable[[], Weights]
    """It is put off, so that a config that no family takes costs no download."""
    place: Place | None = None
    """A GGUF has none: what lies beside it may be another model's."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """A GGUF's own."""
    quantize: str | None = None

    @cached_property
    def weights(self) -> Weights:
        return self.open_weights()

    @cached_property
    def digest(self) -> str:
        files = (file.digest for file in self.weights.files)
        return key_of(json.dumps([self.config, self.quantize], sort_keys=True), *files)

    def __contains__(self, name: str) -> bool:
        return name in self.weights.tensors

    def array(self, name: str, *shape: int) -> Array:
        """In f32."""
        tensor = self._tensor(name, shape)
        found = _floats(self._read(name, tensor)).reshape(tensor.shape).astype(np.float32)
        return found.T if tensor.flipped else found

    def matrix(self, name: str, outputs: int, inputs: int, transposed: bool = False) -> Matrix:
        """At its stored size. With `transposed`, transformers holds it as `[inputs, outputs]`."""
        from trivet.frontends.checkpoints.quantizing import quantized, shrinks
        from trivet.ops.matrices import Matrix

        tensor = self._tensor(name, (inputs, outputs) if transposed else (outputs, inputs))
        found = self._read(name, tensor)
        if transposed != tensor.flipped:
            found = _floats(found).T
        if self.quantize and shrinks(self.quantize, found):
            return quantized(self.quantize, _floats(found))
        return found if isinstance(found, Matrix) else Matrix.plain(found)

    def equal(self, name: str, other: str) -> bool:
        """Whether two tensors that it has hold the same values."""
        first, second = (_floats(self._read(x, self.weights.tensors[x])) for x in (name, other))
        return np.array_equal(first, second)

    def path(self, file: str) -> Path | None:
        return self.place.path(file) if self.place else None

    def text(self, file: str) -> str | None:
        return self.place.text(file) if self.place else None

    def json(self, file: str) -> Any:
        return self.place.json(file) if self.place else None

    def confirm(self) -> None:
        """Raises `ModelError` if a file no longer has the weights that the digest stands for."""
        for file in self.weights.files:
            file.confirm()

    def __getstate__(self) -> dict[str, Any]:
        """The copy has these weights or none, whatever becomes of their files."""
        return self.__dict__ | {"weights": self.weights}

    def _tensor(self, name: str, shape: tuple[int, ...]) -> Tensor:
        fix = "Fix: use the weights and the config of one model, with all of its files."
        if (tensor := self.weights.tensors.get(name)) is None:
            raise ModelError(f"{self.name} has no tensor {name!r}, which its config needs.\n{fix}")
        if (found := tensor.shape[::-1] if tensor.flipped else tensor.shape) != shape:
            raise ModelError(
                f"tensor {name!r} of {self.name} has shape {list(found)}, but its config needs "
                f"{list(shape)}.\n{fix}"
            )
        return tensor

    def _read(self, name: str, tensor: Tensor) -> Array | Matrix:
        found = tensor.read()
        if isinstance(found, np.ndarray) and found.dtype.kind in "iub":
            raise UnsupportedError(
                f"tensor {name!r} of {self.name} holds {found.dtype}, with nothing that says how "
                f"it was quantized.\nFix: use weights in F32, F16 or BF16, or a GGUF or GPTQ."
            )
        return found


def _floats(found: Array | Matrix) -> Array:
    return found if isinstance(found, np.ndarray) else found.dequantized()[0]
