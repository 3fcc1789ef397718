"""A node with very many operands."""

import numpy as np
from onnx_models import Exporter, normal

import trivet


def test_a_wide_concat_is_joined_in_stages():
    g = Exporter()
    x = g.input("x", np.float32, ["n", 2])
    model = trivet.load(g.model(y=g.Concat(*(g.Add(x, float(i)) for i in range(150)), axis=0)))
    given = normal(3, 2)
    wanted = np.concatenate([given + np.float32(i) for i in range(150)])
    np.testing.assert_array_equal(model.run({"x": given})["y"], wanted)
    assert len(model.explain().steps) == 3
