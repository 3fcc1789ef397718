"""Conditions that only a run can check: an audit finds them, and a run outlives them."""

import math
from functools import cache

import numpy as np
import pytest
from tosa_files import Block, array, written
from tosa_runs import branch, counted, loop

import trivet
from trivet.frontends.tosa.rules import RULES
from trivet.frontends.tosa.rules.rule import Severity

TOP, LOW = 2**31 - 1, -(2**31)
DENSE = {"stride": [1, 1], "pad": [0] * 4, "dilation": [1, 1], "out_pad": [0] * 4}
SOLID = {"stride": [1] * 3, "pad": [0] * 6, "dilation": [1] * 3}


def unary(operator, type, output=None, **attributes):
    return lambda b, x: b.op(operator, [x(type)], output, **attributes)


def binary(operator, type, left, *more):
    return lambda b, x: b.op(operator, [b.const(type, [left]), x(type), *(f(b) for f in more)])


def convolution(operator, rank, type="int8", output="int32"):
    """6 and a bias."""

    def build(b, x):
        factors = b.const(type, np.full([1] * rank, 2)), b.const("int8", np.full([1] * rank, 3))
        operands = [*factors, x(output), b.const(type, [0]), b.const("int8", [0])]
        return b.op(operator, operands, output, acc_type=output, **(DENSE if rank == 4 else SOLID))

    return build


def matmul(b, x):
    """33,025 products of 255 and 255 come to 33,022 short of the limit."""
    a = b.const("int8", np.full((1, 1, 33026), 127))
    column = [b.const("int8", np.full((1, 33025, 1), 127)), x("int8", 1, 1, 1)]
    operands = [a, b.op("CONCAT", column, shape=(1, 33026, 1), axis=1)]
    return b.op("MATMUL", [*operands, *[b.const("int8", [-128])] * 2], "int32", (1, 1, 1))


def average(b, x):
    """The window holds 257 times 256 of the same."""
    size, zero = (1, 257, 256, 1), b.const("int16", [0])
    image = b.op("TILE", [x("int16", 1, 1, 1, 1), b.const("shape", size)], shape=size)
    window = {"kernel": [257, 256], "stride": [1, 1], "pad": [0] * 4, "acc_type": "int32"}
    return b.op("AVG_POOL2D", [image, zero, zero], shape=[1] * 4, **window)


def running_sum(b, x):
    terms = [b.const("int32", [5]), x("int32"), b.const("int32", [-9])]
    return b.op("REDUCE_SUM", [b.op("CONCAT", terms, shape=[3], axis=0)], shape=[1], axis=0)


def rescale(varied, type="int32", scale32=True, shift=10, zero=0):
    def build(b, x):
        types = type, "int32" if scale32 else "int16", "int8", type, "int8"
        fixed = enumerate(zip(types, (0, 4, shift, 0, zero), strict=True))
        operands = [x(t) if n == varied else b.const(t, [number]) for n, (t, number) in fixed]
        return b.op("RESCALE", operands, "int8", scale32=scale32)

    return build


def mul_shift(type):
    return lambda b, x: b.op("MUL", [*[b.const(type, [1])] * 2, x("int8")], "int32")


def table(b, x):
    return b.op(
        "TABLE", [x("int16"), b.const("int16", [-1, 32766, -2, -32768, 0] + [0] * 508)], "int32"
    )


def gather(b, x):
    return b.op("GATHER", [b.const("int8", [[[1], [2], [3]]]), x("int32", 1, 1)], shape=[1] * 3)


def scatter(b, x):
    rows = b.op("CONCAT", [b.const("int32", [[2]]), x("int32", 1, 1)], shape=[1, 2], axis=1)
    return b.op("SCATTER", [b.const("int8", [[[0]] * 4]), rows, b.const("int8", [[[1], [2]]])])


def negate(b, x):
    return b.op("NEGATE", [x("int32"), *[b.const("int32", [0])] * 2])


def shifted(count):
    return lambda b: b.const("int8", [count])


def shift(operator, type):
    return binary(operator, type, 1)


# How an operator is built on one varied element, the last good value, the first bad one, and a word
# of what is then said.
CASES = [
    (unary("ABS", "int32"), LOW + 1, LOW, "overflow"),
    (negate, LOW + 1, LOW, "overflow"),
    (binary("ADD", "int32", 1), TOP - 1, TOP, "overflow"),
    (binary("ADD", "int32", -1), LOW + 1, LOW, "overflow"),
    (binary("SUB", "int32", -2), TOP - 1, TOP, "overflow"),
    (binary("INTDIV", "int32", LOW), 1, -1, "overflow"),
    (binary("INTDIV", "int32", 5), 1, 0, "divisor"),
    (binary("MUL", "int32", 2**16, shifted(1)), 2**16 - 1, 2**16, "overflow"),
    (mul_shift("int32"), 63, 64, "63"),
    (mul_shift("int32"), 0, -1, "63"),
    (mul_shift("int8"), 0, 1, "int32"),
    (shift("LOGICAL_LEFT_SHIFT", "int8"), 7, 8, "shift"),
    (shift("LOGICAL_RIGHT_SHIFT", "int16"), 15, 16, "shift"),
    (shift("ARITHMETIC_RIGHT_SHIFT", "int32"), 31, 32, "shift"),
    (shift("ARITHMETIC_RIGHT_SHIFT", "int32"), 0, -1, "shift"),
    (binary("POW", "fp32", 0), 1e-30, 0, "positive"),
    (binary("POW", "fp32", 2), 3e38, math.inf, "finite"),
    (lambda b, x: b.op("POW", [x("fp16"), b.const("fp16", [2])]), -0.0, -1e-4, "negative"),
    (unary("CAST", "fp32", "int8"), math.inf, math.nan, "NaN"),
    (table, -32768 + 3 * 128 - 1, -32768 + 3 * 128, "table"),
    (running_sum, TOP - 5, TOP - 4, "overflow"),
    (gather, 2, 3, "index"),
    (gather, 0, LOW, "index"),
    (scatter, 3, 4, "index"),
    (scatter, 0, -1, "index"),
    (scatter, 1, 2, "differ"),
    (rescale(0), 511, 512, "bits"),
    (rescale(0), -512, -513, "bits"),
    (rescale(0, "int48", False, 2), LOW, LOW - 1, "overflow"),
    (rescale(0, "int48", False, 2, zero=1), TOP - 1, TOP, "overflow"),
    (rescale(1), 0, -1, "multiplier"),
    (rescale(2), 2, 1, "62"),
    (rescale(2), 62, 63, "62"),
    (convolution("CONV2D", 4), TOP - 6, TOP - 5, "overflow"),
    (convolution("CONV2D", 4, "int16", "int48"), 2**47 - 7, 2**47 - 6, "overflow"),
    (convolution("CONV3D", 5), TOP - 6, TOP - 5, "overflow"),
    (convolution("DEPTHWISE_CONV2D", 4), TOP - 6, TOP - 5, "overflow"),
    (convolution("TRANSPOSE_CONV2D", 4), TOP - 6, TOP - 5, "overflow"),
    (matmul, 129 - 128, 130 - 128, "overflow"),
    (average, TOP // (257 * 256), TOP // (257 * 256) + 1, "overflow"),
]


@cache
def all_cases():
    """A file with every case in a branch, its feeds on each side, and each case's result."""
    main, then, idle = Block(), Block("then"), Block("idle")
    flag, results = main.input("bool", [], "flag"), []

    def varied(type, *shape):
        main.input(type, shape or [1])
        idle.input(type, shape or [1])
        return then.input(type, shape or [1])

    for build, *_ in CASES:
        results.append(y := build(then, varied))
        then.returns(y)
        idle.returns(idle.const(then.types[y], np.zeros(then.shapes[y])))
    inputs = main.inputs[1:]
    main.returns(*branch(main, flag, then, idle, *inputs))
    good, bad = (
        {
            x: array(main.types[x], np.full(main.shapes[x], case[side]))
            for x, case in zip(inputs, CASES, strict=True)
        }
        for side in (1, 2)
    )
    return written(main, then, idle), good, bad, results


def test_each_condition_is_found_just_past_its_boundary_and_only_where_it_runs(cache_folder):
    file, good, bad, results = all_cases()
    assert trivet.tosa.audit(file, good | {"flag": np.array(True)}).advisories == ()
    assert trivet.tosa.audit(file, bad | {"flag": np.array(False)}).advisories == ()
    report = trivet.tosa.audit(file, bad | {"flag": np.array(True)})
    assert report.ok and report.unpredictable
    for result, (*_, word) in zip(results, CASES, strict=True):
        assert any(x.value == result and word in x.message for x in report.advisories), result
    for name, rule in RULES.items():
        for condition in rule.conditions:
            if (
                condition.severity in (Severity.ELEMENT, Severity.ADVISORY)
                and "VARIABLE" not in name
            ):
                said = (x.message for x in report.advisories if x.operator == name)
                assert any(condition.text in message for message in said), (name, condition.text)


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_a_run_outlives_every_failed_condition(target):
    file, _, bad, _ = all_cases()
    assert len(trivet.load(file, target=target).run(bad | {"flag": np.array(True)})) == len(CASES)


def test_a_loop_reports_the_first_element_of_its_first_bad_turn(cache_folder):
    main, body, test = Block(), Block("body"), counted("test", ("int32", [2, 2]))
    n, x = body.input("int32", []), body.input("int32", [2, 2])
    body.returns(body.op("SUB", [n, body.const("int32", 1)]), body.op("ADD", [x, x], name="twice"))
    start = main.input("int32", [], "n"), main.const("int32", [[1, 2**27], [2**28, 2**28]])
    file = written(main.returns(*loop(main, test, body, *start)), test, body)
    assert not trivet.tosa.audit(file, {"n": np.array(2, np.int32)}).unpredictable
    (found,) = trivet.tosa.audit(file, {"n": np.array(9, np.int32)}).advisories
    assert (found.operator, found.value) == ("ADD", "twice")
    assert found.message.endswith("first fails at [1, 0]")


@pytest.mark.parametrize(
    ("initial", "writes", "fine"), [(None, False, False), (None, True, True), ([1], False, True)]
)
def test_a_variable_must_have_a_value_when_it_is_read(initial, writes, fine):
    main, then, idle = Block(), Block("then"), Block("idle")
    then.add("VARIABLE_WRITE", [then.const("int8", [4])], [then.variable("v", "int8", [1])])
    branch(main, main.input("bool", [], "flag"), then, idle)
    main.returns(main.op("VARIABLE_READ", [main.variable("v", "int8", [1], initial)]))
    report = trivet.tosa.audit(written(main, then, idle), {"flag": np.array(writes)})
    assert [x.operator for x in report.advisories] == ([] if fine else ["VARIABLE_READ"])


@pytest.mark.filterwarnings("ignore::trivet.UnpredictableWarning")
@pytest.mark.parametrize("way", ["constant", "input", "folded"])
@pytest.mark.parametrize("count", [0, 1])
def test_a_bad_shift_is_reported_once_however_it_comes(way, count):
    main = Block()
    feeds = {main.input("fp32", [1], "x"): np.float32([1])}
    if way == "input":
        feeds[shift := main.input("int8", [1])] = np.int8([count])
    elif way == "folded":
        shift = main.op("BITWISE_NOT", [main.const("int8", [~count])])
    else:
        shift = main.const("int8", [count])
    main.returns(main.op("MUL", ["x", "x", shift]))
    assert len(trivet.tosa.audit(written(main), feeds).advisories) == count
