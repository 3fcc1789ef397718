"""A graph that is invalid or unsupported is refused, with all its problems at once."""

import random
from contextlib import suppress

import numpy as np
import pytest
from onnx_models import normal, parse

import trivet
from trivet.frontends.onnx.registry import OPERATORS, Operator, Takes


def unary(body, opset=21):
    return parse(f"(float[2,3] x) => (float[2,3] y) {{ {body} }}", opset)


def test_every_unsupported_operator_is_listed():
    proto = unary("a = Fold(x) b = Relu(a) c = Fold(b) d = acme.Warp(c) y = acme.Weft(d)")
    proto.opset_import.add(domain="acme", version=1)
    with pytest.raises(trivet.UnsupportedError) as caught:
        trivet.load(proto)
    for listed in ("Fold (node 'Fold#0' and 1 more)", "acme.Warp", "acme.Weft", "\nFix: "):
        assert listed in str(caught.value)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, z)", "'z' is never computed"),
        ("a = Add(x, y) y = Neg(a)", "in a cycle"),
        ("y = Neg(x) y = Abs(x)", "defined twice"),
        ("a = Neg(x)", "output 'y': nothing computes it"),
        ("y = Add(x)", "has 1 inputs"),
        ("y = Neg<axis=1>(x)", "no attribute 'axis'"),
        ("y = Softmax<axis=1.0>(x)", "must be of type INT"),
        ("y = Concat(x, x)", "lacks the attribute 'axis'"),
        ("y = Softmax<axis=2>(x)", "no axis 2"),
        ("y = Transpose<perm=[0,0]>(x)", "not an order"),
        ("y = MatMul(x, x)", "is 3, but must be 2"),
        ("i = Cast<to=7>(x) y = Add(x, i)", "one type"),
        ("y = Cast<to=999>(x)", "not an element type"),
        ("s = Constant<value_ints=[4,-1]>() y = Reshape(x, s)", "element count"),
        ("i = Constant<value_ints=[0,2]>() w = Shape(x) y = Gather(w, i)", "index 2"),
        ("s = Constant<value_ints=[0,4000000000,4000000000]>() y = ConstantOfShape(s)", "no array"),
        ("a = MatMul(x, x) y = Novel(x)", "(?s)MatMul#0.*also uses.*Novel"),
    ],
)
def test_an_invalid_graph_is_refused(body, message):
    with pytest.raises(trivet.ModelError, match=message):
        trivet.load(unary(body))


def test_nodes_may_come_in_any_order():
    model = trivet.load(unary("y = Neg(a) a = Abs(x)"))
    np.testing.assert_array_equal(model.run({"x": normal(2, 3)})["y"], -abs(normal(2, 3)))


def test_declared_sizes_are_not_believed():
    graph = "(float[n] x, float[n] z) => (float[7] y) { y = Concat<axis=0>(x, z) }"
    assert trivet.load(parse(graph)).run({"x": [1], "z": [2, 3]})["y"].tolist() == [1, 2, 3]


SEEDS = [
    """(float[n,2,5,5] x) => (float[n,m] y) <float[2,1,1,2] w = {1,2,3,4}, float[2] b = {1,2},
        int64[8] p = {0,0,1,0,0,0,0,1}> { q = Pad(x, p)
        c = Conv<group=2, strides=[1,2], pads=[0,1,1,0], dilations=[1,1]>(q, w, b)
        r = BatchNormalization(c, b, b, b, b) m = MaxPool<kernel_shape=[2,2], ceil_mode=1>(r)
        a = AveragePool<kernel_shape=[2,1], auto_pad="SAME_UPPER">(m) y = Flatten<axis=1>(a) }""",
    """(int64[n,3] i) => (float[a,b] y) <float[2,4] t = {1,2,3,4,5,6,7,8}, float[4] s = {1,2,3,4},
        int64[2] r = {-1,4}, int64[1] o = {1}, int64[1] e = {3}> { g = Gather<axis=0>(t, i)
        l = LayerNormalization<axis=-1>(g, s) c = Slice(l, o, e, o, o) f = Reshape(c, r)
        u, v = Split<axis=1, num_outputs=2>(f) j = Concat<axis=1>(v, u)
        p = Gemm<transB=1>(j, t) q = Softmax<axis=1>(p) y = ReduceMean<keepdims=1>(q, o) }""",
    """(float[n,3] x) => (float[a,b] y, int64[c,d] z) <int64 o = {1}, int64[1] a = {0},
        float h = {2}> { s = Shape<start=0>(x) k = Gather(s, o) r = Range(o, k, o)
        f = Cast<to=1>(r) u = Unsqueeze(f, a) t = Transpose<perm=[1,0]>(u)
        c = ConstantOfShape<value=float[1] {3}>(s) p = Pow(c, h) m = Clip(p, h, h)
        w = Squeeze(u, a) e = Expand(h, s) v = Sum(m, e, x) y = MatMul(t, u) z = NonZero(v) }""",
]


def load_and_run_mutant(content, seed, target):
    draw, content = random.Random(seed), bytearray(content)
    for _ in range(draw.randint(1, 2)):
        at = draw.randrange(len(content))
        content[at] = draw.choice([0, 1, 2, 7, 127, draw.randrange(256), content[at] ^ 1])
    with suppress(trivet.Error):
        model = trivet.load(content, target=target, memory_limit=1 << 24)
        shapes = {x.name: [2 if isinstance(n, str) else n for n in x.shape] for x in model.inputs}
        model.run({x.name: np.ones(shapes[x.name], x.dtype) for x in model.inputs})
        return True
    return False


@pytest.mark.parametrize("graph", SEEDS, ids=["windows", "layers", "shapes"])
@pytest.mark.parametrize(("target", "count"), [("reference", 1000), ("cpu", 150)])
def test_a_damaged_model_runs_or_raises_one_of_our_errors(graph, target, count):
    content = parse(graph).SerializeToString()
    ran = sum(load_and_run_mutant(content, seed, target) for seed in range(count))
    assert 0 < ran < count


def test_a_bug_in_an_operator_is_not_blamed_on_the_model(monkeypatch):
    monkeypatch.setitem(OPERATORS, ("", "Neg"), [Operator(1, lambda x: x.shape[7], Takes.NUMBERS)])
    with pytest.raises(trivet.ModelError, match="or has met a bug in trivet") as caught:
        trivet.load(unary("y = Neg(x)"))
    assert "raised IndexError at frontends/onnx/scopes.py:" in str(caught.value)


@pytest.mark.parametrize(
    ("inputs", "message"), [("x, x, x, x, x", "too many"), ('"", x', "'x' is left out")]
)
def test_an_operator_with_no_schema_is_held_to_its_parameters(inputs, message):
    proto = unary(f"y = com.microsoft.BiasGelu({inputs})")
    proto.opset_import.add(domain="com.microsoft", version=1)
    with pytest.raises(trivet.ModelError, match=f"(?s)is not valid:.*{message}"):
        trivet.load(proto)
