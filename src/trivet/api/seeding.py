"""An ONNX model with one more input, by which its random operators draw other numbers."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from trivet.api.source import Source
from trivet.runtime.cache.folder import key_of
from trivet.runtime.executable import TensorSpec

if TYPE_CHECKING:
    from trivet.ir.graph import Module
    from trivet.ir.sizes import Sizes

SEED = TensorSpec("trivet.seed", np.dtype(np.uint64), ())


class Seeded(Source):
    def __call__(self, sizes: Sizes) -> Module:
        from trivet.frontends.onnx import OnnxSource, import_model

        return import_model(OnnxSource(self.files, lean=True), sizes, SEED)

    def key(self) -> str | None:
        return (plain := super().key()) and key_of(plain, SEED.name)
