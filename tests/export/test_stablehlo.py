"""StableHLO that jaxlib's CPU client runs, held to the reference target."""

import numpy as np
import pytest
import tosa_models
from onnx import TensorProto
from onnx_models import (
    Exporter,
    assert_alike,
    encoder,
    normal,
    parse,
    residual_net,
    tokens,
)
from support import xla

import trivet
from trivet.export.stablehlo import module, rules  # noqa: F401 (the first fills the table)
from trivet.view.vocabulary import ENTRIES


def load(source):
    return trivet.load(parse(source) if isinstance(source, str) else source, target="reference")


def exported(model, feeds, dynamic=False):
    arrays = [feeds[spec.name] for spec in model.inputs]
    if not dynamic:
        return xla.run(trivet.to_stablehlo(model.program, [x.shape for x in arrays]), *arrays)
    return xla.run(xla.refined(trivet.to_stablehlo(model.program), *arrays), *arrays)


def built(build, **feeds):
    """A model whose every axis is free, and whose outputs are what `build` gives."""
    g = Exporter()
    names = [g.input(name, x.dtype, [None] * x.ndim) for name, x in feeds.items()]
    return load(g.model(**{f"y{i}": y for i, y in enumerate(build(g, *names))}))


def check(build, dynamic=False, **feeds):
    model = built(build, **feeds)
    assert_alike(exported(model, feeds, dynamic), model.run(feeds).values(), 1e-5)


either_way = pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "free"])


def test_every_op_has_a_rule_or_a_decomposition_but_those_that_may_run_in_python():
    plain = {op for op, attributes in ENTRIES.values() if "decomposition" not in attributes}
    assert plain - rules.RULES.keys() == {"extension", "host"}


@either_way
def test_networks_match(dynamic):
    for proto, feeds in (
        (encoder(), tokens(2, 7)),
        (residual_net(), {"image": normal(2, 3, 19, 24)}),
    ):
        model = load(proto)
        assert_alike(exported(model, feeds, dynamic), model.run(feeds).values(), 1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_functions_that_stablehlo_lacks_are_accurate_everywhere(dtype):
    sizes = [
        0,
        1e-30,
        1e-6,
        0.999,
        1,
        1.001,
        89,
        1e5,
        1e30,
        np.inf,
        np.nan,
        *np.arange(0.1, 7, 0.05),
    ]
    x = np.outer([1, -1], sizes).astype(dtype)
    kinds = ["Erf", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"]
    model = built(lambda g, x: [g.node(kind, x)[0] for kind in kinds], x=x)
    pairs = zip(exported(model, {"x": x}), model.run({"x": x}).values(), strict=True)
    for kind, (got, wanted) in zip(kinds, pairs, strict=True):
        np.testing.assert_allclose(got, wanted, 200 * np.finfo(dtype).eps, err_msg=kind)


def test_division_and_conversion_keep_their_edges():
    def build(g, a, b, x):
        casts = [TensorProto.INT32, TensorProto.UINT8, TensorProto.INT64, TensorProto.BOOL]
        halves = g.Cast(x, to=TensorProto.FLOAT16)
        return [
            *(g.Div(a, b), g.Mod(a, b), g.Mod(a, b, fmod=1), g.Pow(a, b), g.Mod(x, -2.0, fmod=1)),
            *(g.Cast(x, to=to) for to in casts),
            g.Mul(halves, halves),
        ]

    a, b = np.meshgrid(*[np.array([-(2**31), -7, -1, 0, 1, 2, 5], np.int32)] * 2)
    x = np.array([np.nan, -np.inf, -3e9, -1.5, -0.0, 0.5, 255.9, 2**31, 1e19], np.float32)
    check(build, a=a, b=b, x=x)


@either_way
def test_views_indexing_and_scans_match(dynamic):
    def build(g, x, rows):
        column = g.Unsqueeze(rows, [1])
        return [
            g.Slice(x, [-1, 1], [-(2**62), 2**62], [0, 1], [-2, 3]),
            g.Pad(x, g.Concat(g.Shape(rows), [1, 0, 2], axis=0), 0.5),
            g.Concat(x, g.Tile(x, [1, 2]), axis=1),
            g.Gather(x, rows),
            g.Gather(x, rows, axis=1),
            g.GatherElements(x, column),
            g.ScatterND(x, column, g.Gather(x, rows), reduction="add"),
            g.ScatterElements(x, column, g.Cast(column, to=TensorProto.FLOAT)),
            g.CumSum(x, 1, reverse=1),
            g.ReduceProd(x),
            g.ReduceMin(x, [0]),
            g.ReduceLogSumExp(x, [1]),
            *g.node("TopK", g.Round(x), [3], outputs=2),
            g.Gelu(g.Softmax(g.LayerNormalization(x, 2.0))),
            g.Div(g.Shape(x), [2, 3]),
            g.RandomUniformLike(x, seed=3.0),
        ]

    check(build, dynamic, x=normal(5, 7), rows=np.array([4, -2, 0]))


def test_quantized_products_and_narrow_constants_match():
    def build(g, x):
        weight = np.arange(-12, 12, dtype=np.int8).reshape(4, 6)
        flags = np.arange(24).reshape(4, 6) % 3 == 0
        small = g.Cast(g.Cast(x, to=TensorProto.INT4), to=TensorProto.FLOAT8E4M3FN)
        return [
            g.MatMulInteger(x, weight, np.uint8(3)),
            g.DequantizeLinear(x, 0.5, np.uint8(9)),
            g.Where(flags, g.Cast(g.Flatten(g.Slice(g.Transpose(x), [0], [1], [1])), to=1), np.nan),
            g.Cast(small, to=TensorProto.FLOAT),
        ]

    check(build, x=np.arange(0, 240, 20, dtype=np.uint8).reshape(3, 4))


@either_way
def test_branches_and_loops_match(dynamic):
    model = load("""(bool flag, int64 turns, float[n, 3] x) => (float[] y, float[] z) {
        y = If(flag) <then_branch = a () => (float[] u) { u = Softmax(x) },
                      else_branch = b () => (float[] v) { v = Neg(x) }>
        z = Loop(turns, "", y) <body = c (int64 i, bool go, float[n, 3] s) => (bool on, float[] t) {
            on = Identity(go)  row = Gather(x, i)  t = Add(s, row) }> }""")
    for flag, turns in (True, 3), (False, 0):
        feeds = {"flag": np.array(flag), "turns": np.array(turns), "x": normal(4, 3)}
        assert_alike(exported(model, feeds, dynamic), model.run(feeds).values(), 1e-5)


def test_a_variable_is_one_more_input_and_output():
    text = trivet.to_stablehlo(load(tosa_models.accumulator()).program)
    x, total = np.float32([1, 2]), np.float32([10, 20])
    np.testing.assert_equal(xla.run(text, x, total, total), [x + total, x + total, x])


def test_refinement_checks_the_guards_and_the_axes_that_must_agree():
    model = load("""(float[n] a, float[m] b) => (float[] y) {
        first = Constant<value_ints = [0]>()  last = Constant<value_ints = [100]>()
        c = Add(a, b)  y = Slice(c, first, last) }""")
    text = trivet.to_stablehlo(model.program)
    assert "axis 0 of input 'b' must be n" in text and "shapes with 100 <= n" in text
    text = trivet.to_stablehlo(load("(float[n] x) => (float[] y) { y = Neg(x) }").program)
    with pytest.raises(Exception, match="shapes with 1 <= n"):
        xla.refined(text, normal(0))


def test_names_stay_text():
    g, name = Exporter(), 'x"}) {\n // é \\ {0}'
    model = load(g.model(**{f"{name}!": g.Neg(g.input(name, np.float32, [name]))}))
    text = trivet.to_stablehlo(model.program)
    assert text.isascii() and r'"x\22}) {\0A // \C3\A9 \5C {0}!"' in text
    assert exported(model, {name: np.float32([1, 2])}, dynamic=True)[0].tolist() == [-1, -2]


def test_one_error_names_every_op_that_cannot_be_written():
    model = load("""(string[2] s, float[n] x) => (string[] t, int64[] y) {
        t = StringConcat(s, s)  [where] y = NonZero(x) }""")
    with pytest.raises(trivet.UnsupportedError) as caught:
        trivet.to_stablehlo(model.program)
    for part in "host 'join'", "op 'true_positions'", "at 'where'", "input 's'", "\nFix: ":
        assert part in str(caught.value)


def test_a_model_is_not_a_program():
    with pytest.raises(trivet.InputError, match=r"model\.program"):
        trivet.to_stablehlo(load(encoder()))
