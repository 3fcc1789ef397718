"""Models of one node, in any domain, and their checks against ONNX Runtime."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper
from onnx_models import assert_matches_onnxruntime, initializer, onnxruntime_outputs

import trivet

ML, MICROSOFT = "ai.onnx.ml", "com.microsoft"


class Fed(NamedTuple):
    """An operand that is an input, with its free axes. Any other is a weight."""

    array: np.ndarray
    free: tuple[int, ...] = ()


def fed(array, *free):
    return Fed(np.asarray(array), free)


def free(operand):
    """An array as an input whose axes are all free. Other operands stay as they are."""
    return fed(operand, *range(operand.ndim)) if isinstance(operand, np.ndarray) else operand


def texts(*rows):
    return np.array(rows, object)


def integers(dtype, *shape, seed=0):
    limits, rng = np.iinfo(dtype), np.random.default_rng([seed, *shape])
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def lone(kind, *operands, outputs=1, opset=21, version=3, own=(), **attributes):
    """The model, and its feeds.

    An operand may also be a type, a `TensorProto`, or None or "" if it is left out. `version` is
    that of ai.onnx.ml. `own` has attributes whose names these parameters would take.
    """
    names, inputs, weights, feeds = [], [], [], {}
    for position, operand in enumerate(operands):
        name = f"x{position}"
        if operand is None or isinstance(operand, str):
            name = ""
        elif isinstance(operand, Fed):
            array = feeds[name] = operand.array
            shape = [f"{name}_{i}" if i in operand.free else n for i, n in enumerate(array.shape)]
            code = helper.np_dtype_to_tensor_dtype(array.dtype)
            inputs.append(helper.make_tensor_value_info(name, code, shape))
        elif isinstance(operand, onnx.TypeProto):
            inputs.append(helper.make_value_info(name, operand))
        else:
            whole = isinstance(operand, onnx.TensorProto)
            weights.append(operand if whole else initializer(operand, name))
            name = weights[-1].name
        names.append(name)
    results = [onnx.ValueInfoProto(name=f"y{i}") for i in range(outputs)]
    node = helper.make_node(kind, names, [y.name for y in results], **attributes, **dict(own))
    opsets = map(helper.make_opsetid, ["", ML, MICROSOFT], [opset, version, 1])
    graph = helper.make_graph([node], "g", inputs, results, weights)
    return helper.make_model(graph, ir_version=10, opset_imports=list(opsets)), feeds


def model_of(kind, *operands, **attributes):
    """Here, in `run` and in `assert_as_onnxruntime`, each array is an input with free axes."""
    return lone(kind, *map(free, operands), **attributes)[0]


def run(kind, *operands, **attributes):
    proto, feeds = lone(kind, *map(free, operands), **attributes)
    return list(trivet.load(proto, threads=1).run(feeds).values())


def assert_as_onnxruntime(kind, *operands, tolerance=2e-5, **attributes):
    proto, feeds = lone(kind, *map(free, operands), **attributes)
    assert_matches_onnxruntime(trivet.load(proto, threads=1), proto, feeds, tolerance)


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
