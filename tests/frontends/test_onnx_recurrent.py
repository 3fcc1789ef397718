"""RNN, GRU and LSTM against ONNX Runtime."""

import numpy as np
import pytest
from onnx_models import Exporter, assert_matches_onnxruntime, normal

import trivet

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
WIDTH, SIZE = 7, 20


def layer(kind, full=False, steps="steps", **attributes):
    g, count = Exporter(), 2 if attributes.get("direction") == "bidirectional" else 1
    rows = GATES[kind] * SIZE
    operands = [g.input("x", np.float32, [steps, "batch", WIDTH])]
    operands += [g.weight(count, rows, WIDTH), g.weight(count, rows, SIZE)]
    if full:
        operands += [g.weight(count, 2 * rows), g.input("lengths", np.int32, ["batch"])]
        operands += [g.input("h", np.float32, [count, "batch", SIZE])]
        operands += [g.Neg("h"), g.weight(count, 3 * SIZE)] if kind == "LSTM" else []
    outputs = 3 if kind == "LSTM" else 2
    results = g.node(kind, *operands, outputs=outputs, hidden_size=SIZE, **attributes)
    return g.model(**{f"y{n}": y for n, y in enumerate(results)})


def feeds(steps, lengths, count=2):
    return {
        "x": normal(steps, len(lengths), WIDTH),
        "lengths": np.array(lengths, np.int32),
        "h": normal(count, len(lengths), SIZE),
    }


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("RNN", {"activations": ["Relu", "Softsign"]}),
        ("GRU", {"clip": 0.6}),
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {}),
        ("LSTM", {"clip": 0.4, "input_forget": 1}),
        (
            "LSTM",
            {
                "activations": [
                    "HardSigmoid",
                    "Elu",
                    "ScaledTanh",
                    "Sigmoid",
                    "LeakyRelu",
                    "Affine",
                ],
                "activation_alpha": [0.3, 0.7, 1.2, 0.1, 0.5],
                "activation_beta": [0.4, 0.8, 0.1],
            },
        ),
    ],
)
def test_both_directions_with_every_input_compile_once(kind, attributes):
    proto = layer(kind, full=True, direction="bidirectional", **attributes)
    model = trivet.load(proto)
    for steps, lengths in [(5, [5, 2, 0, 1]), (9, [3, 9])]:
        assert_matches_onnxruntime(model, proto, feeds(steps, lengths))
    assert model.compilations == 1


@pytest.mark.parametrize("kind", GATES)
@pytest.mark.parametrize("steps", [1, 4])
def test_a_fixed_number_of_steps_in_reverse(kind, steps):
    proto = layer(kind, steps=steps, direction="reverse")
    assert_matches_onnxruntime(trivet.load(proto), proto, {"x": normal(steps, 3, WIDTH)})


def test_a_row_has_the_same_bits_alone_and_no_steps_give_zeros():
    model, x = trivet.load(layer("LSTM")), normal(6, 9, WIDTH)
    together, alone = (model.run({"x": rows})["y0"] for rows in (x, x[:, 4:5]))
    np.testing.assert_array_equal(together[:, :, 4:5], alone)
    empty = model.run({"x": x[:0]})
    assert empty["y0"].shape == (0, 1, 9, SIZE)
    np.testing.assert_array_equal(empty["y1"], np.zeros((1, 9, SIZE)))


@pytest.mark.parametrize("length", [-1, 4])
def test_a_length_outside_the_steps_is_refused(length):
    with pytest.raises(trivet.InputError, match="GRU"):
        trivet.load(layer("GRU", full=True)).run(feeds(3, [2, length], count=1))


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [({"direction": "up"}, "direction is 'up'"), ({"activations": ["Swish"]}, "'Swish' is not")],
)
def test_a_wrong_attribute_is_named(attributes, cause):
    with pytest.raises(trivet.ModelError, match=cause):
        trivet.load(layer("RNN", **attributes))
