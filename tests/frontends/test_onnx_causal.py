"""The convolution that carries its history from call to call."""

import numpy as np
from lone_nodes import model_of
from onnx_models import normal

import trivet


def test_chunks_of_any_length_give_what_the_whole_stream_does():
    x, w, state = normal(2, 3, 9), normal(3, 1, 3), np.zeros((2, 3, 4), np.float32)
    proto = model_of("CausalConvWithState", x, w, None, state, opset=29, outputs=2, dilation=2)
    model, chunks = trivet.load(proto, threads=1), []
    for chunk in np.split(x, [1, 1, 6], axis=2):
        y, state = model.run({"x0": chunk, "x1": w, "x3": state}).values()
        chunks.append(y)
    padded = np.pad(x, [(0, 0), (0, 0), (4, 0)])
    wanted = sum(w[:, :, tap] * padded[:, :, 2 * tap : 2 * tap + 9] for tap in range(3))
    np.testing.assert_allclose(np.concatenate(chunks, 2), wanted, atol=1e-6)
    np.testing.assert_array_equal(state, x[:, :, -4:])
