"""Each operator against ONNX Runtime, with free axes wherever it has sizes to work out."""

import itertools
from functools import partial

import numpy as np
import pytest
from lone_nodes import free, lone
from onnx import numpy_helper
from onnx_models import Exporter, assert_matches_onnxruntime, normal, parse

import trivet

END = 2**63 - 1


def case(kind, *operands, **attributes):
    return pytest.param(partial(lone, kind, *operands, **attributes), id=kind)


X, Z, ROW = free(normal(2, 3, 19) * 2), free(normal(2, 3, 19, seed=1)), free(normal(19))
POSITIVE, IMAGE = free(abs(X.array) + 0.1), free(normal(2, 4, 7, 8))
INTS, DIVISORS = free(np.int32(X.array * 3)), free(np.int32(Z.array * 3) * 2 + 1)
TRUTH, OTHER = free(X.array > 0), free(Z.array > 0)
UNARY = """Abs Atan Ceil Cos Erf Exp Floor Gelu HardSigmoid HardSwish Identity IsNaN LeakyRelu
    LogSoftmax Neg Reciprocal Relu Round Shape Sigmoid Sin Size Softmax Softplus Tanh Transpose"""
BINARY = "Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mul Sub"
REDUCTIONS = "L1 L2 LogSum Max Mean Min Prod Sum SumSquare"
CASES = [
    *(case(kind, X) for kind in UNARY.split()),
    *(case(kind, POSITIVE) for kind in ("Log", "Sqrt")),
    *(case(kind, *pair) for kind in BINARY.split() for pair in [(X, ROW), (INTS, DIVISORS)]),
    *(case(kind, TRUTH, OTHER) for kind in ("And", "Or", "Xor")),
    *(case(f"Bitwise{kind}", INTS, DIVISORS) for kind in ("And", "Or", "Xor")),
    *(case(f"Reduce{kind}", POSITIVE, [-2, 0]) for kind in REDUCTIONS.split()),
    *(case("Cast", X, to=code) for code in (3, 7, 9, 10, 11)),
    *(case("Pow", POSITIVE, exponent) for exponent in (Z, INTS, 0.5, 3.0, -2)),
    *(case(kind, IMAGE) for kind in ("GlobalAveragePool", "GlobalMaxPool")),
    *(case("Flatten", X, axis=axis) for axis in (0, -1, 3)),
    *(case("NonZero", x) for x in (INTS, TRUTH, free(np.zeros((2, 3), np.float32)), ROW)),
    *(case("Softmax", X, axis=1, opset=opset) for opset in (11, 13)),
    case("Not", TRUTH),
    case("BitwiseNot", INTS),
    case("Sum", X, ROW, Z),
    case("Where", TRUTH, ROW, 1.0),
    case("CastLike", INTS, X),
    case("Clip", X, "", 0.5),
    case("Clip", X, 1.0, -1.0),
    case("Clip", X, min=-0.5, opset=10),
    case("PRelu", X, normal(3, 1)),
    case("Gelu", X, approximate="tanh"),
    case("Dropout", X, 0.5, outputs=2),
    case("ReduceMean", INTS, axes=[-1], keepdims=0, opset=13),
    case("ReduceMax", X, keepdims=0),
    case("MatMul", X, ROW),
    case("MatMul", ROW, free(normal(2, 19, 5))),
    case("MatMul", X, normal(4, 1, 19, 5)),
    case(
        "Gemm",
        free(normal(5, 3)),
        normal(4, 5),
        normal(3, 1),
        transA=1,
        transB=1,
        alpha=0.5,
        beta=2.0,
    ),
    case("LayerNormalization", X, normal(3, 19), normal(3, 19), axis=1, outputs=3),
    case("BatchNormalization", X, normal(3), normal(3) + 1, -normal(3), abs(normal(3))),
    case("Conv", X, normal(4, 3, 2), normal(4), dilations=[3], pads=[2, 0]),
    case("Conv", IMAGE, normal(6, 2, 3, 2), group=2, strides=[2, 3], auto_pad="SAME_LOWER"),
    case("Conv", IMAGE, free(normal(4, 1, 3, 3)), group=4, auto_pad="VALID"),
    case("MaxPool", IMAGE, kernel_shape=[2, 3], dilations=[2, 1], pads=[1, 0, 0, 2]),
    case("AveragePool", IMAGE, kernel_shape=[3, 2], strides=[2, 1], pads=[1, 1, 0, 0]),
    case("Pad", X, [1, -2, 0, 3], 7.0, [-1, 1]),
    case("Pad", X, pads=[0, 1, 0, 2, 0, 0], value=1.5, opset=10),
    case("Constant", value_floats=[1.0, 2.0]),
    case("ConstantOfShape", [2, 3], value=numpy_helper.from_array(np.int32([7]))),
    case("Range", 1.0, 2.2, 0.25),
    case("Range", 10, -3, -4),
    case("Shape", X, start=-2, end=9),
    case("Reshape", X, [0, -1, 1]),
    case("Squeeze", free(normal(1, 3, 1))),
    case("Squeeze", free(normal(1, 3, 1)), [-1]),
    case("Unsqueeze", X, [-1, 0]),
    case("Expand", free(normal(3, 1)), [2, 1, 4]),
    case("Concat", X, normal(2, 1, 19), Z, axis=-2),
    case("Split", X, [4, 0, 15], axis=2, outputs=3),
    case("Split", X, axis=1, outputs=3, opset=13),
    case("Slice", X, starts=[1, -5], ends=[END, -1], axes=[0, 2], opset=9),
    case("Gather", X, free(np.int32([[0, -1], [2, 1]])), axis=1),
    case("Gather", X, -1, axis=2),
]


@pytest.mark.parametrize("build", CASES)
def test_an_operator_matches_onnxruntime(build):
    proto, feeds = build()
    for target in ("cpu", "reference"):
        assert_matches_onnxruntime(trivet.load(proto, target=target), proto, feeds)


def assert_matches_at(proto, shapes, target="cpu"):
    model = trivet.load(proto, target=target)
    for shape in shapes:
        assert_matches_onnxruntime(model, proto, {"x": normal(*shape)})
    return model


@pytest.mark.parametrize("step", [1, 2, -1, -3, END, -END - 1])
def test_a_slice_clamps_at_every_length(step):
    for start, end in itertools.product([0, 2, -1, -4, END, -END], [0, 3, -2, 2**40, -END]):
        g = Exporter()
        proto = g.model(y=g.Slice(g.input("x", np.float32, ["n"]), [start], [end], [0], [step]))
        assert_matches_at(proto, [(n,) for n in (7, 0, 1, 2, 3, 4)], "reference")


@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize(
    "attributes",
    [
        "kernel_shape=[3], strides=[2], ceil_mode=1",
        "kernel_shape=[2], strides=[3], ceil_mode=1, pads=[1,1]",
        "kernel_shape=[2], strides=[2], ceil_mode=1, dilations=[2]",
        'kernel_shape=[4], strides=[3], auto_pad="SAME_UPPER"',
        'kernel_shape=[2], strides=[2], auto_pad="SAME_LOWER"',
        'kernel_shape=[3], strides=[2], auto_pad="VALID"',
    ],
)
def test_one_pool_serves_every_length(kind, attributes):
    proto = parse(f"(float[1,2,n] x) => (float[1,2,m] y) {{ y = {kind}<{attributes}>(x) }}")
    assert assert_matches_at(proto, [(1, 2, n) for n in range(3, 11)]).compilations == 1


SIZED = {
    "Slice": "h = Div(rows, two) y = Slice(x, h, rows, zero)",
    "Slice backwards": """s = Neg(one) e = Constant<value_ints=[-9999999999]>()
        y = Slice(x, s, e, one, s)""",
    "Reshape": "m = Neg(one) s = Concat<axis=0>(m, rows) y = Reshape(x, s)",
    "Split": "a, b = Split<axis=1, num_outputs=2>(x) y = Concat<axis=1>(b, a)",
    "Pad": "p = Concat<axis=0>(rows, zero, one, rows) y = Pad(x, p)",
    "Range": "n = Size(x) o = Squeeze(two) r = Range(o, n, o) y = Cast<to=1>(r)",
    "Expand": "s = Concat<axis=0>(rows, one, one) y = Expand(x, s)",
    "ConstantOfShape": "s = Mul(rows, two) y = ConstantOfShape(s)",
    "NonZero": "r = Relu(x) p = NonZero(r) i = Gather(p, zero) y = Gather(x, i)",
}


@pytest.mark.parametrize("name", SIZED)
def test_sizes_computed_from_shapes_need_no_new_code(name):
    proto = parse(f"""(float[n,m] x) => (float[] y) <int64[1] zero = {{0}}, int64[1] one = {{1}},
        int64[1] two = {{2}}> {{ rows = Shape<end=1>(x) {SIZED[name]} }}""")
    assert assert_matches_at(proto, [(2, 3), (1, 2), (7, 18), (33, 5)]).compilations == 1
