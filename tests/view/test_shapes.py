"""Extents, and the integers or the errors that `static_output_shape` makes of them."""

import pickle

import numpy as np
import pytest
from onnx_models import encoder, parse

import trivet


def last_of(graph):
    return trivet.load(parse(graph), target="reference").program.instructions[-1]


JOINED = """(float[n, 3] a, float[m, 3] b) => (float[] y) {
    c = Concat<axis = 0>(a, b, b)  d = Neg(c)  y = Concat<axis = 0>(d, d) }"""
FOUND = "(bool[n] mask, int64 k) => (int64[] y) { found = NonZero(mask)  %s }"
RANGE = "zero = Constant<value_int = 0>()  one = Constant<value_int = 1>()  y = Range(zero, k, one)"


def test_shapes_are_those_of_the_instruction_or_else_of_the_program():
    step = last_of(JOINED)
    assert step.extents[0][0].size.evaluate({"n": 1, "m": 2}) == 10
    assert step.static_output_shape(0, [(5, 3), (5, 3)]) == (10, 3)
    assert step.static_output_shape(0, [(1, 3), (2, 3)]) == (10, 3)
    assert step.static_output_shape(0, {"a": (5, 3), "b": (5, 3)}) == (30, 3)


def test_every_instruction_has_the_shape_that_its_formulas_give():
    program = trivet.load(encoder(), target="reference").program
    values = {"batch": 3, "length": 7}
    shapes = [
        tuple(n if isinstance(n, int) else n.evaluate(values) for n in slot.shape)
        for slot in program.slots
    ]
    for step in program.instructions:
        (slot,) = step.output_slots
        assert step.static_output_shape(0, {"ids": (3, 7)}) == shapes[slot]
        if step.op not in ("broadcast_in_dim", "slice"):
            assert (
                step.static_output_shape(0, [shapes[i] for i in step.input_slots]) == shapes[slot]
            )


def test_a_symbol_is_found_from_a_formula_in_it():
    step = last_of("""(float[n, 4] x) => (float[] y) {
        z = Flatten<axis = 0>(x)  s = Constant<value_ints = [-1, 2]>()  y = Reshape(z, s) }""")
    assert step.static_output_shape(0, [(1, np.int64(20))]) == (10, 2)
    with pytest.raises(trivet.InvalidDimensionError):
        step.static_output_shape(0, [(1, 22)])


def test_a_product_is_found_from_a_sum_that_settles_no_symbol():
    step = last_of("""(float[n, k] a, float[m, k] b) => (float[] y) {
        c = Concat<axis = 0>(a, b)  y = Flatten<axis = 0>(c) }""")
    assert step.static_output_shape(0, [(5, 3)]) == (1, 15)


def test_a_size_needs_a_value_for_each_symbol():
    size = trivet.Size("+", (trivet.Size("*", (-1, trivet.Size("symbol", name="n"))), 2))
    assert (str(size), size.evaluate({"n": 5})) == ("-n + 2", -3)
    with pytest.raises(trivet.InputError, match="'n'"):
        size.evaluate({})


@pytest.mark.parametrize("index", [1, -1, "0"])
def test_a_missing_output_is_named(index):
    with pytest.raises(trivet.MissingOutputError, match=f"'concatenate'.*output {index}") as caught:
        last_of(JOINED).static_output_shape(index, [(1, 3), (2, 3)])
    assert (caught.value.op, caught.value.output, caught.value.axis) == ("concatenate", index, None)


@pytest.mark.parametrize(
    ("body", "extents"),
    [
        ("y = Neg(found)", "(1, <=n)"),
        ("y = Concat<axis = 1>(found, found)", "(1, <=2*n)"),
        ("t = Transpose(found)  y = MatMul(t, found)", "(<=n, <=n)"),
        (RANGE, "(?,)"),
        (
            """a = Constant<value_ints = [0]>()  b = Unsqueeze(k, a)  c = Cast<to = 7>(mask)
            y = Slice(c, a, b)""",
            "(<=n,)",
        ),
        (
            """flag = Cast<to = 9>(k)
            y = If(flag) <then_branch = a () => (int64[] u) { u = Neg(found) },
                else_branch = b () => (int64[] v) { v = Concat<axis = 1>(found, found) }>""",
            "(1, <=2*n)",
        ),
    ],
)
def test_a_size_from_data_has_the_bound_that_is_known(body, extents):
    assert str(last_of(FOUND % body).extents[0]) == extents


@pytest.mark.parametrize(
    ("body", "axis", "kind"), [("y = Neg(found)", 1, "upper_bound"), (RANGE, 0, "unknown")]
)
def test_an_extent_that_is_not_exact_is_named_with_its_kind(body, axis, kind):
    step = last_of(FOUND % body)
    message = f"'{step.op}'.*output 0, axis {axis}.*{kind}"
    with pytest.raises(trivet.NonStaticExtentError, match=message) as caught:
        step.static_output_shape(0, [(4,), ()])
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.op, error.output, error.axis, error.kind) == (step.op, 0, axis, kind)


@pytest.mark.parametrize(
    ("shapes", "reason"),
    [
        ([], "fit neither"),
        ([(1, 4), (2, 4)], "fit neither"),
        ([(-1, 3), (2, 3)], "fit neither"),
        (None, "fit neither"),
        ({"c": (1, 3)}, "fit neither"),
        ({"a": (1, 3)}, "do not settle"),
        ({"a": (0, 3), "b": (1, 3)}, "guard 1 <= n"),
    ],
)
def test_shapes_that_give_a_size_no_value_are_refused(shapes, reason):
    message = f"'concatenate'.*output 0, axis 0: invalid dimension expression.*{reason}"
    with pytest.raises(trivet.InvalidDimensionError, match=message):
        last_of(JOINED).static_output_shape(0, shapes)


def test_a_fixed_extent_holds_only_within_the_guards():
    step = last_of("""(float[n] x) => (float[] y) {
        a = Constant<value_ints = [0]>()  b = Constant<value_ints = [5]>()  y = Slice(x, a, b) }""")
    assert step.static_output_shape(0, [(9,)]) == (5,)
    with pytest.raises(trivet.InvalidDimensionError, match="guard 5 <= n"):
        step.static_output_shape(0, [(3,)])
