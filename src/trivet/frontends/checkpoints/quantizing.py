"""Quantizes weights as they are loaded, to the very blocks that a GGUF of that type would hold."""

from __future__ import annotations

import numpy as np

from trivet.errors import ResourceError
from trivet.frontends.checkpoints.gguf.blocks import CODINGS
from trivet.frontends.checkpoints.tensors import in_bands
from trivet.ir.dtypes import Array
from trivet.ops.matrices import Matrix


def shrinks(kind: str, weights: Array | Matrix) -> bool:
    """Not if its inputs do not fill blocks, or it has as few bits already."""
    coding = CODINGS[kind.upper()]
    if isinstance(weights, Matrix):
        return not weights.inputs % coding.weights and not 0 < weights.bits <= coding.bits
    return not weights.shape[1] % coding.weights


def quantized(kind: str, weights: Array) -> Matrix:
    try:
        import gguf
    except ImportError as error:
        raise ResourceError(
            f"quantize needs gguf, which cannot be imported ({error}).\n"
            f"Fix: pip install 'trivet[llm]'."
        ) from None

    def band(rows: slice) -> Matrix:
        floats = np.ascontiguousarray(weights[rows], np.float32)
        with np.errstate(all="ignore"):  # the reciprocal of a subnormal scale overflows
            blocks = gguf.quantize(floats, gguf.GGMLQuantizationType[kind.upper()])
        return CODINGS[kind.upper()].matrix(blocks)

    return in_bands(len(weights), weights.shape[1], band)
