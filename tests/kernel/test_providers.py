"""A user's kernel in the place of an op. Each here differs from its op, to show that it ran."""

import math
import pickle

import numpy as np
import pytest
from onnx import TensorProto, helper

import trivet
from trivet import kernel

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def mapping(call, function):
    count = math.prod(call.output.shape)
    k = kernel.Builder("mapping", lanes=count)
    out = k.buffer("out", "write", call.output.dtype, count)
    inputs = [k.buffer(x.name, "read", x.dtype, math.prod(x.shape)) for x in call.inputs]
    out[k.lane] = function(k.lane, *inputs)
    return k.build()


def doubling(call):
    return mapping(call, lambda i, x: 2 * x[i])


TWICE = kernel.Provider("mine.twice", "tanh", doubling)


def tanh_model(rows=2):
    nodes = [
        helper.make_node("Neg", ["x"], ["negated"], name="before"),
        helper.make_node("Tanh", ["negated"], ["bent"], name="bend"),
        helper.make_node("Add", ["bent", "x"], ["y"], name="after"),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [rows, 3]) for name in "xy")
    return helper.make_model(helper.make_graph(nodes, "model", [x], [y])).SerializeToString()


def test_a_model_runs_the_kernel_and_its_plan_names_it(target):
    model = trivet.load(tanh_model(), target=target, providers=[TWICE])
    assert model.run({"x": X})["y"].tolist() == (-X).tolist()
    (step,) = (x for x in model.explain().to_dict()["steps"] if x["provider"] == "mine.twice")
    assert (step["nodes"], step["native"], len(step["fingerprint"])) == (["bend"], True, 64)
    assert "mine.twice" in str(model.explain())


def test_the_reference_target_interprets_the_kernel():
    model = trivet.load(tanh_model(), target="reference", providers=[TWICE])
    assert model.run({"x": X})["y"].tolist() == (-X).tolist()


def test_neither_the_cache_nor_the_fingerprint_takes_it_for_the_plain_model(cache_folder, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(tanh_model())
    models = [trivet.load(path, providers=given) for given in ([TWICE], [], [TWICE], [])]
    assert [model.compilations for model in models] == [1, 1, 1, 0]
    assert len({model.fingerprint for model in models}) == 3
    for model, expected in zip(models, [-X, X - np.tanh(X)] * 2, strict=True):
        assert np.allclose(model.run({"x": X})["y"], expected)
    assert np.array_equal(pickle.loads(pickle.dumps(models[0])).run({"x": X})["y"], -X)


@pytest.mark.parametrize("on", ["cpu", "interpreter"])
def test_a_free_axis_is_compiled_once_for_each_size(on):
    model = trivet.load(tanh_model("n"), target=on, providers=[TWICE])
    assert model.fingerprint != trivet.load(tanh_model("n"), target="reference").fingerprint
    assert "'mine.twice' needs the sizes of node 'bend'" in str(model.explain())
    given = [X, X[:1], X + 1, X[:0], X[1:]]
    found = model.run_batch([{"x": x} for x in given])
    assert [outputs["y"].tolist() for outputs in found] == [(-x).tolist() for x in given]
    assert model.compilations == 3
    assert "mine.twice" in str(model.explain({"x": (2, 3)}))


def test_the_first_to_give_a_kernel_wins_and_the_plan_has_the_reasons_before_it():
    picky = kernel.Provider("mine.picky", "tanh", lambda call: f"{call.output} is too small")
    never = kernel.Provider("mine.never", "tanh", pytest.fail)
    reason = {"provider": "mine.picky", "reason": "out: float32[2, 3] is too small"}
    for providers, expected in [([picky], X - np.tanh(X)), ([picky, TWICE, never], -X)]:
        model = trivet.load(tanh_model(), providers=providers)
        assert np.allclose(model.run({"x": X})["y"], expected)
        (step,) = (x for x in model.explain().to_dict()["steps"] if "bend" in x["nodes"])
        assert step["rejected"][0] == reason


def test_repeated_and_constant_operands_each_have_a_buffer(target):
    def build(call):
        return mapping(call, lambda i, a, b: 10 * a[i] + b[i])

    providers = [kernel.Provider("mine", "multiply", build)]
    function = trivet.jit(lambda x: (x * x, x[0, 1] * 3), target=target, providers=providers)
    square, scalar = function(X)
    assert (square.tolist(), scalar) == ((11 * X).tolist(), 13)


def test_a_call_has_the_attributes_that_a_program_shows():
    def build(call):
        assert (call.op, call.target) == ("reduce", "cpu")
        assert call.attributes == {"by": "maximum", "dimensions": (1,)}
        rows, length = call.inputs[0].shape
        return kernel.library.reduce(length, "add", rows)

    providers = [kernel.Provider("mine", "reduce", build)]
    function = trivet.jit(lambda x: x.max(1), free_axes={0: 0}, providers=providers)
    assert (function(X).tolist(), function(X[1:]).tolist()) == ([3, 12], [12])


def test_a_kernel_runs_inside_a_loop():
    def function(x):
        return trivet.scan(lambda state, row: (np.tanh(state), state + row), x[1], x)

    last, rows = trivet.jit(function, providers=[TWICE])(X)
    assert (last.tolist(), rows.tolist()) == ([12, 16, 20], [[3, 5, 7], [9, 12, 15]])


def test_an_extension_keeps_its_derivative():
    twice = trivet.Extension("twice", pytest.fail, derivative=lambda xs, y, ts: 2 * ts[0])
    providers = [kernel.Provider("mine", twice, doubling)]
    slope = trivet.jit(trivet.grad(lambda x: (twice(x) ** 2).sum()), providers=providers)
    assert slope(X).tolist() == (8 * X).tolist()


def test_an_index_outside_a_buffer_fails_the_call(target):
    def build(call):
        return mapping(call, lambda i, x: x[x[i].astype("int32")])

    model = trivet.load(
        tanh_model(), target=target, providers=[kernel.Provider("m", "tanh", build)]
    )
    with pytest.raises(
        trivet.ModelError if target == "interpreter" else trivet.InputError, match="6"
    ):
        model.run({"x": -X - 1})
    assert not model.run({"x": -X})["y"].any()


@pytest.mark.parametrize(
    ("build", "problem"),
    [
        (lambda call: None, "gives None"),
        (lambda call: kernel.library.softmax(2, 2), r"Fix: declare read float32\[6\], write"),
    ],
)
def test_an_unfit_answer_is_refused(build, problem):
    with pytest.raises(trivet.ModelError, match=f"(?s)'mine', for node 'bend'.*{problem}"):
        trivet.load(tanh_model(), providers=[kernel.Provider("mine", "tanh", build)])


@pytest.mark.parametrize(
    ("wrong", "problem"),
    [
        (lambda: kernel.Provider("mine", "Softmax", doubling), "Did you mean 'softmax'"),
        (lambda: kernel.Provider("mine", "while", doubling), "no op that a kernel can compute"),
        (lambda: kernel.Provider("", "tanh", doubling), "a provider's name is ''"),
        (lambda: kernel.Provider("mine", "tanh", None), "pass a function"),
        (lambda: trivet.load(tanh_model(), providers=TWICE), "a list of kernel.Provider"),
        (lambda: trivet.jit(np.tanh, providers=[doubling]), "a list of kernel.Provider"),
    ],
)
def test_a_wrong_provider_is_refused(wrong, problem):
    with pytest.raises(trivet.InputError, match=problem):
        wrong()
