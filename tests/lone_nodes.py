"""Models of one node, each checked against ONNX Runtime."""

from typing import NamedTuple

import numpy as np
from onnx import helper
from onnx_models import Exporter, onnxruntime_outputs

import trivet

MICROSOFT = "com.microsoft"


class Fed(NamedTuple):
    """An operand that is an input, with its free axes. Any other is a weight."""

    array: np.ndarray
    free: tuple[int, ...] = ()


def fed(array, *free):
    return Fed(np.asarray(array), free)


def integers(dtype, *shape, seed=0):
    limits, rng = np.iinfo(dtype), np.random.default_rng([seed, *shape])
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def lone(kind, *operands, outputs=1, opset=21, own=(), **attributes):
    """The model, and its feeds. `own` has attributes whose names these parameters would take."""
    g, names, feeds = Exporter(), [], {}
    for position, operand in enumerate(operands):
        if isinstance(operand, Fed):
            array, name = operand.array, f"x{position}"
            shape = [f"{name}_{i}" if i in operand.free else n for i, n in enumerate(array.shape)]
            operand, feeds[name] = g.input(name, array.dtype, shape), array
        names.append("" if operand is None else operand)
    results = g.node(kind, *names, outputs=outputs, **attributes, **dict(own))
    proto = g.model(opset, **{f"y{i}": name for i, name in enumerate(results)})
    proto.opset_import.append(helper.make_opsetid(MICROSOFT, 1))
    return proto, feeds


def check(kind, *operands, tolerance=2e-5, steps=0, compared=None, **attributes):
    """Integer results may be off by `steps`. Gives the model, and the feeds."""
    proto, feeds = lone(kind, *operands, **attributes)
    wanted = onnxruntime_outputs(proto, feeds)
    model = trivet.load(proto, threads=1)
    got = list(model.run(feeds).values())
    for position in compared or range(len(got)):
        ours, theirs = got[position], wanted[position]
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        bounds = (tolerance, tolerance) if ours.dtype.kind == "f" else (0, steps)
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), *bounds)
    return model, feeds
