"""A GGUF's tensors under their own names, from all the files that it is split into."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from trivet.errors import ModelError, UnsupportedError
from trivet.frontends.checkpoints.gguf.blocks import CODINGS
from trivet.frontends.checkpoints.gguf.header import Header, parse
from trivet.frontends.checkpoints.places import Place
from trivet.frontends.checkpoints.tensors import cut_short, damaged, in_bands, parts_of
from trivet.frontends.contents import Contents

if TYPE_CHECKING:
    from trivet.ir.dtypes import Array
    from trivet.ops.matrices import Matrix

_FLOATS = {"F32": 4, "F16": 2, "BF16": 2}
_KINDS = {0: "F32", 1: "F16", 30: "BF16"} | {x.number: name for name, x in CODINGS.items()}


@dataclass(frozen=True)
class Stored:
    file: Contents
    start: int
    kind: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        if (coding := CODINGS.get(self.kind)) is None:
            return math.prod(self.shape) * _FLOATS[self.kind]
        return math.prod(self.shape) // coding.weights * coding.size

    def part(self, n: int) -> Stored:
        """One step along its first axis."""
        start = self.start + self.size // self.shape[0] * n
        return replace(self, start=start, shape=self.shape[1:])

    def read(self, heads: int = 0) -> Array | Matrix:
        """With `heads`, each head's rotary pairs lie side by side, and become its two halves."""
        import ml_dtypes

        data = self.file.mapped()[self.start : self.start + self.size]
        if heads:
            data = data.reshape(heads, self.shape[0] // heads // 2, 2, -1).swapaxes(1, 2).flatten()
        if (coding := CODINGS.get(self.kind)) is None:
            dtype = ml_dtypes.bfloat16 if self.kind == "BF16" else f"<f{_FLOATS[self.kind]}"
            return data.view(dtype).reshape(self.shape)
        rows = data.reshape(math.prod(self.shape[:-1]), -1)
        return in_bands(len(rows), self.shape[-1], lambda band: coding.matrix(rows[band]))

    def floats(self) -> Array:
        found = self.read()
        found = found.astype(np.float32) if isinstance(found, np.ndarray) else found.dequantized()
        return found.reshape(self.shape)


class Files:
    """Only the first has the model's metadata."""

    def __init__(self, place: Place, file: str) -> None:
        self.name = place.name_of(file)
        self.contents: list[Contents] = []
        self._headers: dict[str, Header] = {}
        place.check_shards(parts := parts_of(file))
        for part in parts:
            self.contents.append(contents := place.contents(part))
            self._headers[place.name_of(part)] = parse(place.name_of(part), contents)
        self.metadata: dict[str, Any] = next(iter(self._headers.values())).metadata
        for n, (name, header) in enumerate(self._headers.items()):
            claimed = header.metadata.get("split.no", 0), header.metadata.get("split.count") or 1
            if claimed != (n, len(parts)):
                raise ModelError(
                    f"{name} is not the shard that its name says: it has split.no {claimed[0]} and "
                    f"split.count {claimed[1]}.\nFix: keep all the shards in one folder, under "
                    f"names that end as in -00001-of-00002.gguf."
                )

    def tensors(self) -> dict[str, Stored]:
        self._check_kinds()
        tensors = {}
        for (name, header), file in zip(self._headers.items(), self.contents, strict=True):
            last = 0
            for key, (shape, number, start) in header.entries.items():
                kind = _KINDS[number]
                if key in tensors:
                    raise damaged(name, f"another shard has tensor {key!r} too")
                if kind in CODINGS and shape[-1] % CODINGS[kind].weights:
                    raise damaged(name, f"the rows of tensor {key!r} do not fill blocks of {kind}")
                tensors[key] = Stored(file, start, kind, shape)
                last = max(last, start + tensors[key].size)
            if last > file.size:
                raise cut_short(name, file.size, last)
        return tensors

    def _check_kinds(self) -> None:
        numbers = {x.kind for header in self._headers.values() for x in header.entries.values()}
        if others := sorted(numbers - _KINDS.keys()):
            raise UnsupportedError(
                f"{self.name} has tensors of type {', '.join(map(_name_of, others))}.\n"
                f"Fix: use a GGUF whose types are among {', '.join(_KINDS.values())}."
            )


def _name_of(number: int) -> str:
    with suppress(ImportError, ValueError):
        import gguf

        return gguf.GGMLQuantizationType(number).name
    return str(number)
