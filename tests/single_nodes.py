"""Models of one node, in any domain, whose inputs may be strings."""

import numpy as np
import onnx
from onnx import helper
from onnx_models import onnxruntime_outputs

import trivet

ML = "ai.onnx.ml"


def texts(*rows):
    return np.array(rows, object)


def model_of(kind, *inputs, domain="", version=None, outputs=1, **attributes):
    """Each input is a type, or an example array whose axes are all left free."""
    declared = [helper.make_value_info(f"x{i}", _type(x, i)) for i, x in enumerate(inputs)]
    results = [onnx.ValueInfoProto(name=f"y{i}") for i in range(outputs)]
    names = [[value.name for value in values] for values in (declared, results)]
    node = helper.make_node(kind, *names, domain=domain, **attributes)
    versions = {"": 21, ML: 3, "com.microsoft": 1} | ({domain: version} if version else {})
    opsets = [helper.make_opsetid(*pair) for pair in versions.items()]
    graph = helper.make_graph([node], "g", declared, results)
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def feeds_of(*inputs):
    return {f"x{i}": x for i, x in enumerate(inputs)}


def run(kind, *inputs, **attributes):
    model = trivet.load(model_of(kind, *inputs, **attributes), threads=1)
    return list(model.run(feeds_of(*inputs)).values())


def assert_as_onnxruntime(kind, *inputs, tolerance=2e-5, **attributes):
    wanted = onnxruntime_outputs(model_of(kind, *inputs, **attributes), feeds_of(*inputs))
    for got, expected in zip(run(kind, *inputs, **attributes), wanted, strict=True):
        if isinstance(expected, list):
            assert got == expected
        elif expected.dtype.kind == "f":
            np.testing.assert_allclose(got, expected, tolerance, tolerance, strict=True)
        else:
            np.testing.assert_array_equal(got, expected, strict=True)


def _type(example, number):
    if isinstance(example, onnx.TypeProto):
        return example
    axes = [f"x{number}_{axis}" for axis in range(example.ndim)]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(example.dtype), axes)
