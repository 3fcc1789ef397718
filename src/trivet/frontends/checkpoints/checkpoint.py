"""What a family reads."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np

from trivet.errors import ModelError
from trivet.runtime.cache.folder import key_of

if TYPE_CHECKING:
    from trivet.ir.dtypes import Array
    from trivet.ops.matrices import Matrix


class Checkpoint:
    def __init__(self, folder: Path, files: list[Path]) -> None:
        self._folder, self.name = folder, repr(str(folder))
        self.config: dict[str, Any] = self.json("config.json") or {}
        self.generation: dict[str, Any] = self.json("generation_config.json") or {}
        self.metadata: dict[str, Any] = {}
        self.digest = key_of(str(self.config))
        self._tensors: dict[str, Array] = {}
        types = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}
        for file in files:
            data = np.asarray(np.memmap(file, np.uint8, "r"))
            start = 8 + int(data[:8].view("<u8")[0])
            for name, x in json.loads(data[8:start].tobytes()).items():
                if name != "__metadata__" and x["dtype"] in types:
                    part = data[start:][slice(*x["data_offsets"])]
                    self._tensors[name] = part.view(types[x["dtype"]]).reshape(x["shape"])

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def array(self, name: str, *shape: int) -> Array:
        return self._stored(name, shape).astype(np.float32)

    def matrix(self, name: str, outputs: int, inputs: int, transposed: bool = False) -> Matrix:
        from trivet.ops.matrices import Matrix

        stored = self._stored(name, (inputs, outputs) if transposed else (outputs, inputs))
        return Matrix.plain(stored.T if transposed else stored)

    def _stored(self, name: str, shape: tuple[int, ...]) -> Array:
        if name not in self or self._tensors[name].shape != shape:
            raise ModelError(f"{self.name} lacks {name!r} of shape {shape}.\nFix: add it.")
        return self._tensors[name]

    def path(self, file: str) -> Path | None:
        return path if (path := self._folder / file).exists() else None

    def text(self, file: str) -> str | None:
        return None if (path := self.path(file)) is None else path.read_text("utf-8-sig")

    def json(self, file: str) -> Any:
        return None if (text := self.text(file)) is None else json.loads(text)
