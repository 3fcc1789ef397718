"""Shows the experts that transformers 5 fuses into two tensors by the names that each once had."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from trivet.frontends.checkpoints.tensors import Tensor

if TYPE_CHECKING:
    from trivet.ir.dtypes import Array

_FUSED = {"gate_up_proj": ("gate_proj", "up_proj"), "down_proj": ("down_proj",)}
"""Each is `[experts, outputs, inputs]`, with the outputs of these one after the other."""


def unfused(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    found = {}
    for name, fused in stored.items():
        experts, _, last = name.rpartition(".")
        if experts.endswith(".experts") and last in _FUSED and len(fused.shape) == 3:
            count, outputs, inputs = fused.shape
            step = outputs // len(_FUSED[last])
            for expert in range(count if outputs and inputs else 0):
                for n, part in enumerate(_FUSED[last]):
                    read = partial(_view, fused, (expert, slice(n * step, (n + 1) * step)))
                    found[f"{experts}.{expert}.{part}.weight"] = Tensor((step, inputs), read)
    return found


def _view(fused: Tensor, index: Any) -> Array:
    return np.asarray(np.asarray(fused.read())[index])
