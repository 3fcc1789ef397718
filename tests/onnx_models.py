"""Small ONNX models, and ONNX Runtime's answers for them."""

import itertools
import os

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

VOCABULARY, POSITIONS, WIDTH, HEADS = 50, 40, 48, 3


def parse(graph, opset=21):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {graph}')


def normal(*shape, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), np.float32)


def onnxruntime_outputs(proto, feeds):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(proto.SerializeToString(), options, providers).run(
        None, feeds
    )


def assert_matches_onnxruntime(model, proto, feeds, tolerance=2e-5):
    assert_alike(model.run(feeds).values(), onnxruntime_outputs(proto, feeds), tolerance)


def assert_alike(outputs, expected, tolerance):
    for got, wanted in zip(outputs, expected, strict=True):
        if isinstance(wanted, list):
            np.testing.assert_equal(got, wanted)
        elif wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, tolerance, tolerance, strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)


def initializer(operand, name):
    array = np.asarray(operand, np.float32 if isinstance(operand, float) else None)
    return numpy_helper.from_array(array, name)


class Exporter:
    """Collects nodes: `g.Add(x, y)` gives the name of the sum. Other operands become weights."""

    def __init__(self):
        self._inputs, self._nodes, self._weights = [], [], []
        self._numbers = itertools.count()

    def input(self, name, dtype, shape):
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._inputs.append(helper.make_tensor_value_info(name, code, shape))
        return name

    def weight(self, *shape, scale=0.2):
        return normal(*shape, seed=next(self._numbers)) * np.float32(scale)

    def node(self, kind, *operands, outputs=1, **attributes):
        name = f"{kind}_{next(self._numbers)}"
        results = [f"{name}:{i}" for i in range(outputs)]
        inputs = list(map(self._named, operands))
        self._nodes.append(helper.make_node(kind, inputs, results, name, **attributes))
        return results

    def __getattr__(self, kind):
        return lambda *operands, **attributes: self.node(kind, *operands, **attributes)[0]

    def model(self, opset=21, **outputs):
        nodes = self._nodes + [helper.make_node("Identity", [x], [y]) for y, x in outputs.items()]
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(nodes, "g", self._inputs, results, self._weights)
        return helper.make_model(
            graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)]
        )

    def _named(self, operand):
        if isinstance(operand, str):
            return operand
        self._weights.append(initializer(operand, f"w{next(self._numbers)}"))
        return self._weights[-1].name


def encoder(sliced_positions=True):
    """Two layers of BERT, with norms, GELU and shapes spelled out as PyTorch exports them."""
    g = Exporter()
    ids, mask = (g.input(name, np.int64, ["batch", "length"]) for name in ("ids", "mask"))

    def size(x, axis):
        return g.Unsqueeze(g.Gather(g.Shape(x), axis), [0])

    def linear(x, inner, outer):
        return g.Add(g.weight(outer), g.MatMul(x, g.weight(inner, outer)))

    def norm(x):
        centred = g.Sub(x, g.ReduceMean(x, axes=[-1]))
        deviation = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), axes=[-1]), 1e-12))
        return g.Add(g.Mul(g.Div(centred, deviation), g.weight(WIDTH) + 1), g.weight(WIDTH))

    def heads(x, order):
        shape = g.Concat(size(x, 0), size(x, 1), [HEADS], [WIDTH // HEADS], axis=0)
        return g.Transpose(g.Reshape(linear(x, WIDTH, WIDTH), shape), perm=order)

    if sliced_positions:
        positions = g.Slice(np.arange(POSITIONS)[None], [0], size(ids, 1), [1])
    else:
        positions = g.Range(0, g.Gather(g.Shape(ids), 1), 1)
    words = g.Gather(g.weight(VOCABULARY, WIDTH), ids)
    x = norm(g.Add(words, g.Gather(g.weight(POSITIONS, WIDTH), positions)))
    hidden = g.Sub(1.0, g.Cast(g.Unsqueeze(mask, [1, 2]), to=onnx.TensorProto.FLOAT))
    bias = g.Mul(hidden, np.finfo(np.float32).min)
    for _ in range(2):
        scores = g.MatMul(heads(x, [0, 2, 1, 3]), heads(x, [0, 2, 3, 1]))
        weights = g.Softmax(g.Add(g.Div(scores, 4.0), bias), axis=-1)
        mixed = g.Transpose(g.MatMul(weights, heads(x, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        mixed = g.Reshape(mixed, g.Concat(size(mixed, 0), size(mixed, 1), [WIDTH], axis=0))
        x = norm(g.Add(linear(mixed, WIDTH, WIDTH), x))
        wide = linear(x, WIDTH, 300)
        active = g.Mul(g.Mul(wide, g.Add(g.Erf(g.Div(wide, 2**0.5)), 1.0)), 0.5)
        x = norm(g.Add(linear(active, 300, WIDTH), x))
    return g.model(14, hidden=x)


def tokens(batch, length):
    ids = np.random.default_rng([batch, length]).integers(0, VOCABULARY, (batch, length))
    return {"ids": ids, "mask": np.ones_like(ids)}


def residual_net():
    """A stem, a strided and a plain residual block, and a classifier, for any size of image."""
    g = Exporter()

    def conv(x, inner, outer, taps, stride=1):
        window = {"kernel_shape": [taps] * 2, "pads": [taps // 2] * 4, "strides": [stride] * 2}
        y = g.Conv(x, g.weight(outer, inner, taps, taps, scale=0.1), **window)
        scale, bias, mean, variance = (g.weight(outer) for _ in range(4))
        return g.BatchNormalization(y, scale + 1, bias, mean, abs(variance) + 1)

    x = g.input("image", np.float32, ["batch", 3, "height", "width"])
    x = g.MaxPool(g.Relu(conv(x, 3, 16, 7, 2)), kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    x = g.Relu(g.Add(conv(g.Relu(conv(x, 16, 40, 3, 2)), 40, 40, 3), conv(x, 16, 40, 1, 2)))
    x = g.Relu(g.Add(conv(x, 40, 40, 3), x))
    features = g.Flatten(g.GlobalAveragePool(x))
    return g.model(17, logits=g.Gemm(features, g.weight(10, 40), g.weight(10), transB=1))
