"""A loaded model, called on traced arrays, is differentiated and mapped as NumPy code is."""

import numpy as np
import pytest
from onnx_models import parse
from support.tracing import assert_same, check_derivatives, check_mapped, sample

import trivet

GRAPHS = {
    "convolutions": """(double[N, 2, 5, W] x) => (double[N, 2, ?, ?] y)
        <double[4, 1, 2, 2] w = {1, -2, 3, 1, 0.5, 1, -1, 2, 1, 0, 2, -1, 3, 1, 1, -2},
         double[4, 1, 1, 2] up = {1, 2, -1, 0.5, 2, 1, -2, 1}> {
        wide = Conv <group = 2, pads = [1, 0, 0, 1], strides = [2, 1]> (x, w)
        most = MaxPool <kernel_shape = [2, 2], pads = [0, 1, 0, 0]> (wide)
        y = ConvTranspose <group = 2, strides = [1, 2]> (most, up)
    }""",
    "pools and norms": """(double[N, 2, 5, W] x) => (double[N, 2, ?, ?] y)
        <float[4] scales = {1, 1, 1.5, 2}, double[2] gain = {2, 3}> {
        mean = AveragePool <kernel_shape = [2, 3], pads = [1, 1, 0, 1]> (x)
        large = Resize <mode = "linear"> (mean, , scales)
        even = InstanceNormalization (large, gain, gain)
        y = LogSoftmax <axis = 2> (even)
    }""",
    "attention": """(double[N, 2, 5, W] x) => (double[N, 2, 5, W] y)
        <bool[5, 1] mask = {1, 0, 1, 1, 1}, int64[2] square = {5, 5}> {
        seen = Expand (mask, square)
        y = Attention <scale = 0.2, is_causal = 1> (x, x, x, seen)
    }""",
    "recurrences": """(double[N, 2, 5, W] x) => (double[?, 2, ?, 1] y)
        <int64[3] rows = {-1, 5, 2},
         double[2, 4, 2] w = {1, 2, -1, 1, 0.5, 1, 2, -1, 1, 0, 1, 1, -1, 2, 0.5, 1},
         double[2, 4, 1] r = {1, -1, 0.5, 2, 1, 0.5, -1, 1},
         double[2, 3, 2] u = {1, 2, -1, 1, 0.5, 1, 2, -1, 1, 0, 1, 1},
         double[2, 3, 1] s = {1, -1, 0.5, 2, 1, 0.5}> {
        steps = Reshape (x, rows)
        a = LSTM <hidden_size = 1, direction = "bidirectional"> (steps, w, r)
        b = GRU <hidden_size = 1, direction = "bidirectional"> (steps, u, s)
        y = Mul (a, b)
    }""",
    "scan and if": """(double[N, 2, 5, W] x) => (double[N, 2, 5, W] y) <double zero = {0}> {
        first = ReduceMean <keepdims = 0> (x)
        last, y = Scan <num_scan_inputs = 1, scan_input_axes = [2], scan_output_axes = [2],
            body = turn (double state, double[N, 2, W] row) => (double next, double[N, 2, W] made) {
            next = ReduceMean <keepdims = 0> (row)
            above = Greater (state, zero)
            made = If <then_branch = a () => (double[N, 2, W] p) { p = Mul (row, state) },
                else_branch = b () => (double[N, 2, W] q) { q = Sin (row) }> (above)
        }> (first, x)
    }""",
    "loop that stops early": """(double[N, 2, 5, W] x) => (double[?, N, 2, 5, W] y)
        <int64 most = {9}, int64 two = {2}, bool yes = {1}> {
        last, y = Loop <body = turn (int64 n, bool go, double[N, 2, 5, W] state)
            => (bool more, double[N, 2, 5, W] next, double[N, 2, 5, W] made) {
            more = Less (n, two)
            next = Sin (state)
            made = Mul (next, x)
        }> (most, yes, x)
    }""",
}


def function_of(text, opset=23):
    model = trivet.load(parse(text, opset), target="reference")
    return lambda x: model.run({"x": x})["y"]


def reference(function, **options):
    return trivet.jit(function, target="reference", **options)


@pytest.mark.parametrize("name", GRAPHS)
def test_a_model_is_differentiated_and_mapped_with_fixed_or_free_axes(name):
    function, cases = function_of(GRAPHS[name]), sample((2, 1, 2, 5, 3), low=-1, high=1)
    assert_same(reference(function)(cases[0]), function(cases[0]), 100)
    check_derivatives(function, cases[0], order=1, tolerance=1e-5)
    gradient = trivet.grad(lambda x: np.sin(function(x)).sum())
    check_mapped(gradient, cases, ulps=1000)
    other = sample((2, 2, 5, 4), low=-1, high=1)
    free = reference(gradient, free_axes={0: (0, 3)})
    assert_same(free(other), reference(gradient)(other), 1000)


def test_compiled_gradients_of_a_model_are_those_of_the_reference():
    function, x = function_of(GRAPHS["convolutions"]), sample((1, 2, 5, 3))
    gradient = trivet.grad(lambda x: np.sin(function(x)).sum())
    assert_same(gradient(x), reference(gradient)(x), 10_000)


@pytest.mark.parametrize(
    ("op", "x", "slope"), [("Softplus", 0, 0.5), ("Elu", 200, 1), ("Celu", 200, 1)]
)
def test_activations_have_their_slopes_at_the_seams(op, x, slope):
    function = function_of(f"(float x) => (float y) {{ y = {op} (x) }}")
    assert trivet.grad(reference(function))(np.float32(x)) == slope


SUM = "(double[A, B] x, double[C, D] z) => (double[?, ?] y) { y = Add (x, z) }"


def test_a_fixed_axis_of_one_is_broadcast_beside_free_ones():
    onnx = trivet.load(parse(SUM), target="reference")
    specs = (trivet.TensorSpec(name, np.float64, (None, None)) for name in "xz")
    traced = trivet.load(trivet.trace(lambda x, z: {"y": x + z}, *specs), target="reference")
    for model in (onnx, traced):
        function = reference(
            lambda x, z, m=model: m.run({"x": x, "z": z})["y"], free_axes={0: 0, 1: 0}
        )
        for rows in ((3, 3), (3, 1), (0, 0)):
            x, z = sample((rows[0], 2)), sample((rows[1], 1))
            assert_same(function(x, z), x + z)


def test_a_model_takes_rows_whose_count_comes_from_data():
    function = function_of("(double[N] x) => (double[N] y) { y = Softmax (x) }")
    check_derivatives(lambda x: (function(x[x > 0]) ** 2).sum(), np.array([1.0, -1, 2]))


def test_a_loaded_program_with_complex_edges_and_loops_is_differentiated():
    def waves(x):
        return {"y": trivet.scan(lambda z, row: (z * row + 1j, z), x[0], x[x.real > -9])[1].sum()}

    program = trivet.trace(waves, trivet.TensorSpec("x", np.complex128, ("n",)))
    model, x = trivet.load(program, target="reference"), sample((3,), complex)

    def twice(x):
        return model.run({"x": x})["y"] * model.run({"x": x[1:]})["y"]

    assert_same(reference(twice)(x), waves(x)["y"] * waves(x[1:])["y"], 100)
    check_derivatives(twice, x, tolerance=1e-5)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        (lambda x: {"x": x.astype(np.float32), "z": x}, "must be float64"),
        (lambda x: {"x": x[0], "z": x}, "'x'"),
        (lambda x: {"x": x}, "'z'"),
        (lambda x: {"x": x, "z": x.T}, "cannot take"),
    ],
)
def test_wrong_inputs_are_refused_at_the_line_of_the_call(feeds, message):
    model = trivet.load(parse(SUM), target="reference")
    with pytest.raises(trivet.InputError, match=message):
        reference(lambda x: model.run(feeds(x)))(np.ones((2, 3)))
