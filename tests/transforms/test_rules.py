"""Each derivative rule agrees with finite differences, and each batching rule with a loop."""

import numpy as np
import pytest
from rule_cases import ALIKE, CASES, N
from support import sweep
from support.oracles import assert_same_bits
from support.tracing import assert_same, check_derivatives, leaves, sample

import trivet
from trivet import ops
from trivet.frontends.trace.array import TracedArray
from trivet.ir import dtypes
from trivet.ir.builder import Builder
from trivet.ir.graph import CONTRACTS
from trivet.ops.pointwise import Elementwise
from trivet.ops.quantized import dequantize

NO_FLOAT_RESULT = {
    *("require", "define", "bind", "iota", "argsort", "true_positions"),
    *("integer_dot", "integer_conv"),
}
ELSEWHERE = {
    "bitcast": "a float's bits have no derivative",
    "host": "Python runs it, and a model that has one is refused",
    "winograd": "a pass makes it, after the transforms",
    "at_points": "it is a part of winograd",
    "from_points": "it is a part of winograd",
    **dict.fromkeys(("projection", "to_blocks", "paged_attention"), "only checkpoints make it"),
    "fused": "a pass makes it, after the transforms",
    "provided": "it takes the place of a node, after the transforms",
    "extension": "its definition has the rules",
    "stop_gradient": "it differs from finite differences on purpose",
    "dequantize": "it is f32 alone, and is tested below",
}
SHAPED = [name for name in CASES if name not in ALIKE]


def floats(case):
    return lambda *xs: [y for y in case(*xs) if y.dtype.kind == "f"]


def derivatives(case):
    """The results, and their derivatives of the first and second order."""

    def total(*xs):
        return sum(np.sin(y).sum() for y in floats(case)(*xs))

    def everything(*xs):
        pushed = trivet.jvp(case, xs, [np.cos(x) for x in xs])
        return pushed, trivet.jvp(trivet.grad(total, range(len(xs))), xs, xs)

    return everything


def test_every_contract_that_gives_floats_has_a_case_or_a_reason(monkeypatch):
    used, add = set(), Builder.add
    monkeypatch.setattr(Builder, "add", lambda s, op, *more: used.add(op) or add(s, op, *more))
    for case in CASES.values():
        trivet.trace(case, *case.inputs())
    untested = {
        name
        for name, op in CONTRACTS.items()
        if op not in used
        and not (isinstance(op, Elementwise) and (op.returns or dtypes.f64 not in op.accepts))
    }
    assert untested <= NO_FLOAT_RESULT | ELSEWHERE.keys()


@pytest.mark.parametrize("name", CASES)
def test_derivatives_agree_with_finite_differences(name):
    order = 3 if "zeros" in name else 2
    check_derivatives(floats(CASES[name]), *CASES[name].inputs(), order=order, tolerance=2e-6)


@pytest.mark.parametrize("name", [name for name in SHAPED if any(CASES[name].free_axes.values())])
def test_free_axes_give_the_derivatives_that_fixed_ones_do(name):
    case = CASES[name]
    free = trivet.jit(derivatives(case), target="reference", free_axes=case.free_axes)
    inputs = [
        sample([N + 1 if n == N else n for n in shape], seed=3, low=case.low, high=case.high)
        for shape in case.shapes
    ]
    assert_same(free(*inputs), trivet.jit(derivatives(case), target="reference")(*inputs), 1000)


def mappings(case):
    count = len(case.shapes)
    alone = [tuple(0 if n == m else None for n in range(count)) for m in range(count)]
    return dict.fromkeys([(0,) * count, *alone])


def mapped_and_looped(function, case, **options):
    inputs, alone = case.inputs(3), trivet.jit(function, **options)

    def given(axes, row):
        return [x[0] if axis is None else x[row] for x, axis in zip(inputs, axes, strict=True)]

    def every_way(*ways):
        return [
            trivet.vmap(function, axes)(*xs) for axes, xs in zip(mappings(case), ways, strict=True)
        ]

    found = trivet.jit(every_way, **options)(*(given(axes, ...) for axes in mappings(case)))
    rows = [[leaves(alone(*given(axes, row))) for row in range(3)] for axes in mappings(case)]
    return leaves(found), [np.stack(ys) for way in rows for ys in zip(*way, strict=True)]


@pytest.mark.parametrize("name", SHAPED)
def test_mapping_any_operands_is_a_loop(name):
    assert_same(*mapped_and_looped(CASES[name], CASES[name], target="reference"), 100)


COMPILED = ["dot (7,) (7, 1)", "conv 0", "reduce add 0"]


@pytest.mark.parametrize("name", CASES if sweep.SEED else COMPILED)
def test_compiled_derivatives_are_right_and_mapping_keeps_their_bits(name):
    case = CASES[name]
    found, expected = mapped_and_looped(derivatives(case), case)
    assert_same_bits(found, expected)
    assert_same(found, mapped_and_looped(derivatives(case), case, target="reference")[0], 1e6)


def on_values(build):
    return lambda *xs: TracedArray(build(*(x.value for x in xs)))


def gradient(build, x):
    total = trivet.jit(lambda x: on_values(build)(x).sum(), target="reference")
    return trivet.grad(total)(np.array(x, float)).tolist()


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x: ops.reduce(x, ops.MAX, [0]), [0.5, 0.5, 0]),
        (lambda x: ops.maximum(x, 2), [0.5, 0.5, 0]),
        (lambda x: ops.cumulate(x, ops.MAX, 0), [2, 1, 0]),
        (lambda x: ops.reduce_window(x, ops.MAX, [2], [1], [1]), [0.5, 1.5, 0]),
        (
            lambda x: ops.scatter(x, x, [ops.constant([0, 0, 0])], [None], ops.MAX),
            [2 / 3, 4 / 3, 1],
        ),
    ],
)
def test_elements_that_tie_share_the_gradient(build, expected):
    assert gradient(build, [2, 2, 1]) == pytest.approx(expected)


def test_powers_have_finite_derivatives_at_zero():
    assert gradient(lambda x: ops.power(x, ops.constant([0.0, 1, 2])), [0, 0, 0]) == [0, 1, 0]
    assert gradient(lambda x: ops.power(0, x), [1, 2]) == [0, 0]


def test_a_dequantized_tensor_is_mapped_along_any_operand_and_follows_its_scale():
    real = on_values(lambda x, scale, zero: dequantize(x, scale, zero, 0))
    operands = sample((3, 3, 3), np.int8), sample((3, 3), np.float32), sample((3, 3), np.int8, 1)
    x, scale, zero = (y[0] for y in operands)
    for axes in [(0, 0, 0), (0, None, None)]:
        given = [y if axis == 0 else y[0] for y, axis in zip(operands, axes, strict=True)]
        expected = (given[0] - given[2][..., None]) * given[1][..., None]
        np.testing.assert_array_equal(trivet.vmap(real, axes)(*given), expected)
    found = trivet.grad(lambda *xs: real(*xs).sum(), 1)(x, scale, zero)
    np.testing.assert_array_equal(found, (x - zero[:, None]).sum(1))
