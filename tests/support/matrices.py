"""Random stored matrices in each kind of format."""

import ml_dtypes
import numpy as np

from trivet.ops.matrices import Matrix

FLOATS = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
CODINGS = {  # bits, zero, and the group and dtype of each factor of the scale and of the offset
    "q8": (8, 128, [(32, "f2")], []),
    "q8_offset": (8, 0, [(64, "f2")], [(64, "f2"), (64, "u1")]),
    "q4": (4, 8, [(32, "f2")], []),
    "q4_k": (4, 0, [(64, "f2"), (32, "u1")], [(64, "f2"), (32, "u1")]),
    "q5": (5, 0, [(32, "f2")], [(32, "f2")]),
    "q6_k": (6, 32, [(64, "f2"), (16, "i1")], []),
    "q3": (3, 4, [(16, "f4")], [(16, "f2")]),
}
FORMATS = (*FLOATS, *CODINGS)


def random_matrix(rng, format, outputs, inputs):
    """A matrix, and its weights worked out apart from it. Coded inputs are a multiple of 64."""
    if format in FLOATS:
        weights = rng.standard_normal((outputs, inputs)).astype(FLOATS[format])
        return Matrix.plain(weights), weights.astype(np.float32)

    def factor(group, dtype):
        shape = outputs, inputs // group
        drawn = (
            rng.normal(0, 0.1, shape)
            if "f" in dtype
            else rng.integers(-8 * ("i" in dtype), 8, shape)
        )
        return drawn.astype(dtype)

    def product(factors):
        return np.prod([x.astype("f4").repeat(inputs // x.shape[1], 1) for x in factors], 0)

    bits, zero, *kinds = CODINGS[format]
    scales, offsets = ([factor(*kind) for kind in side] for side in kinds)
    codes = rng.integers(0, 1 << bits, (outputs, inputs), np.uint8)
    weights = product(scales) * (codes.astype("f4") - zero) - (product(offsets) if offsets else 0)
    return Matrix.coded(codes, bits, zero, scales, offsets), weights
