"""Operators that work element by element, reductions, and those that move elements."""

import math

import numpy as np
import pytest
from tosa_files import array, encoded, written
from tosa_runs import BITS, Trial, each, limits

import trivet

NAN, INF = math.nan, math.inf
ODD = np.array([NAN, -INF, -1.5, 0.0, 2.0, INF])


def wrapped(n, bits):
    return (n + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def test_int32_arithmetic_is_exact():
    t = Trial()
    a, b = t.draw("int32", 3, 7) // 2, t.draw("int32", 1, 7) // 2**20 | 1
    x, y = t.fed("int32", a), t.fed("int32", b)
    t.gives(a + b, "ADD", [x, y])
    t.gives(a - b, "SUB", [x, y])
    t.gives(abs(a), "ABS", [x])
    t.gives(abs(a) // abs(b) * np.sign(a * b), "INTDIV", [x, y])
    t.gives(np.maximum(a, b), "MAXIMUM", [x, y])
    t.gives(np.minimum(a, b), "MINIMUM", [x, y])
    t.gives(-a, "NEGATE", [x, t.known("int32", [0]), t.known("int32", [0])])
    t.gives(wrapped(a * b, 32), "MUL", [x, y, t.known("int8", [0])])
    for shift in (11, 31, 63):
        t.gives((a * b + 2 ** (shift - 1)) >> shift, "MUL", [x, y, t.known("int8", [shift])])
    t.gives([32, 31, 1, 0], "CLZ", [t.fed("int32", [0, 1, 2**31 - 1, -5])])
    t.check()


def test_bits_shift_and_combine_at_each_width():
    t = Trial()
    for type in ("int8", "int16", "int32"):
        bits = BITS[type]
        a, b, n = t.draw(type, 4, 1), t.draw(type, 1, 5), np.arange(bits).astype(object)[None]
        x, y, count = (t.fed(type, z) for z in (a, b, n))
        t.gives(a & b, "BITWISE_AND", [x, y])
        t.gives(a | b, "BITWISE_OR", [x, y])
        t.gives(a ^ b, "BITWISE_XOR", [x, y])
        t.gives(-1 - a, "BITWISE_NOT", [x])
        t.gives(wrapped(a * 2**n, bits), "LOGICAL_LEFT_SHIFT", [x, count])
        t.gives(wrapped(a % 2**bits // 2**n, bits), "LOGICAL_RIGHT_SHIFT", [x, count])
        t.gives(a // 2**n, "ARITHMETIC_RIGHT_SHIFT", [x, count], round=False)
        t.gives((2 * a + 2**n) // 2 ** (n + 1), "ARITHMETIC_RIGHT_SHIFT", [x, count], round=True)
    t.check()


def test_narrow_integers_saturate_widen_and_look_up():
    t = Trial()
    a, b = np.arange(-128, 128), t.draw("int16", 256)
    x, y = t.fed("int8", a), t.fed("int16", b)
    for before, after in [(-128, -128), (127, 127), (-128, 127)]:
        zeros = t.known("int8", [before]), t.known("int8", [after])
        t.gives(np.clip(before - a + after, -128, 127), "NEGATE", [x, *zeros])
    t.gives(np.minimum(-b, 32767), "NEGATE", [y, *[t.known("int16", [0])] * 2])
    t.gives(b * b, "MUL", [y, y, t.known("int8", [0])], "int32")
    bounds = {"min_val": encoded("int16", -300), "max_val": encoded("int16", 9000)}
    t.gives(np.clip(b, -300, 9000), "CLAMP", [y], **bounds)
    short, long = t.draw("int8", 256), t.draw("int16", 513) // 2
    t.gives(short, "TABLE", [x, t.known("int8", short)])
    between = 128 * np.interp(b.astype(float), np.arange(-256, 257) * 128, long.astype(float))
    t.gives(between, "TABLE", [y, t.fed("int16", long)], "int32")
    t.check()


def test_logic_and_comparisons():
    t = Trial()
    a, b = np.array([[False], [True]]), np.array([[False, True]])
    p, q = t.fed("bool", a), t.fed("bool", b)
    t.gives(a & b, "LOGICAL_AND", [p, q])
    t.gives(a | b, "LOGICAL_OR", [p, q])
    t.gives(a != b, "LOGICAL_XOR", [p, q])
    t.gives(~a, "LOGICAL_NOT", [p])
    t.gives([[1, 2], [9, 9]], "SELECT", [p, t.fed("int8", [[9]]), t.fed("int8", [[1, 2]])], "int8")
    rows = t.fed("bool", [[0, 0], [0, 1], [1, 1]])
    t.gives([[0], [0], [1]], "REDUCE_ALL", [rows], axis=1)
    t.gives([[0], [1], [1]], "REDUCE_ANY", [rows], axis=1)
    for type, c in [("fp16", ODD), ("int32", np.array([-(2**31), -1, 0, 2**31 - 1]))]:
        d = np.where(c == 0, -0.0, c)[None]
        x, y = t.fed(type, c[:, None]), t.fed(type, d)
        t.gives(c[:, None] == d, "EQUAL", [x, y], "bool")
        t.gives(c[:, None] > d, "GREATER", [x, y], "bool")
        t.gives(c[:, None] >= d, "GREATER_EQUAL", [x, y], "bool")
    t.check()


@pytest.mark.parametrize(("type", "error"), [("fp32", 3e-7), ("bf16", 2**-7)])
@np.errstate(all="ignore")
def test_float_functions_take_infinities_and_nans(type, error):
    t = Trial()
    a = np.array([*ODD, -0.0, 0.25, 2.5])
    x, zero = t.fed(type, a), t.known(type, [0])
    answers = {
        "ABS": abs(a),
        "CEIL": np.ceil(a),
        "COS": np.cos(a),
        "ERF": [math.erf(n) for n in a],
        "EXP": np.exp(a),
        "FLOOR": np.floor(a),
        "IDENTITY": a,
        "LOG": np.log(a),
        "RECIPROCAL": 1 / a,
        "RSQRT": 1 / np.sqrt(a),
        "SIGMOID": 1 / (1 + np.exp(-a)),
        "SIN": np.sin(a),
        "TANH": np.tanh(a),
    }
    for operator, answer in answers.items():
        t.gives(answer, operator, [x], error=error)
    y = t.fed(type, b := a[::-1])
    t.gives(a + b, "ADD", [x, y])
    t.gives(a - b, "SUB", [x, y])
    t.gives(a * b, "MUL", [x, y, t.known("int8", [0])])
    t.gives(-a, "NEGATE", [x, zero, zero])
    t.gives([0, 1, 0.5], "POW", [t.fed(type, [0, 3, 4]), t.fed(type, [2, 0, -0.5])], error=error)
    t.check()


def test_zeros_keep_their_signs():
    t = Trial()
    x, zero = t.fed("fp16", [0.0, -0.0, -0.25]), t.known("fp16", [-0.0])
    t.returns(t.op("NEGATE", [x, zero, zero]), t.op("ABS", [x]), t.op("CEIL", [x]))
    t.returns(t.op("CAST", [x], "fp8e4m3"))
    t.returns(t.op("PAD", [x, t.known("shape", [1, 0]), zero], shape=[4]))
    found = trivet.load(written(t)).run(t.feeds).values()
    signs = [np.signbit(y.astype(float)).astype(int).tolist() for y in found]
    assert signs == [[1, 0, 0], [0, 0, 0], [0, 1, 1], [0, 1, 1], [1, 0, 1, 1]]


@pytest.mark.parametrize(
    ("nan_mode", "greater", "lesser", "places"),
    [
        ("PROPAGATE", np.maximum, np.minimum, [0, 0, 1, 0, 1]),
        ("IGNORE", np.fmax, np.fmin, [0, 1, 2, 0, 1]),
    ],
)
def test_a_nan_spreads_or_is_passed_over(nan_mode, greater, lesser, places):
    t, mode = Trial(), {"nan_mode": nan_mode}
    x, y = t.fed("fp16", ODD[:, None]), t.fed("fp16", ODD[None])
    t.gives(greater(ODD[:, None], ODD), "MAXIMUM", [x, y], **mode)
    t.gives(lesser(ODD[:, None], ODD), "MINIMUM", [x, y], **mode)
    bounds = {"min_val": encoded("fp16", -1), "max_val": encoded("fp16", 1)}
    t.gives(lesser(greater(ODD[None], -1), 1), "CLAMP", [y], **bounds, **mode)
    a = np.array([[NAN] * 3, [NAN, -INF, NAN], [1, NAN, INF], [-0.0, 0, -1], [-2, 3, 3]])
    rows = t.fed("fp32", a)
    t.gives(greater.reduce(a, 1)[:, None], "REDUCE_MAX", [rows], axis=1, **mode)
    t.gives(lesser.reduce(a, 1)[:, None], "REDUCE_MIN", [rows], axis=1, **mode)
    t.gives(places, "ARGMAX", [t.fed("fp8e5m2", a)], "int32", axis=1, **mode)
    window = {"kernel": [1, 4], "stride": [1, 1], "pad": [0, 0, 1, 0]}
    pooled = greater.reduce(a, 1).reshape(1, 5, 1, 1)
    t.gives(pooled, "MAX_POOL2D", [t.fed("fp8e5m2", a.reshape(1, 5, 3, 1))], **window, **mode)
    t.check()


def test_reductions_keep_their_axis():
    t = Trial()
    a, b, c = t.draw("int8", 3, 4, 5), t.draw("int32", 3, 4) // 4, t.draw("fp32", 3, 4)
    x, y, z = t.fed("int8", a), t.fed("int32", b), t.fed("fp32", c)
    t.gives(a.max(1, keepdims=True), "REDUCE_MAX", [x], axis=1)
    t.gives(a.min(0, keepdims=True), "REDUCE_MIN", [x], axis=0)
    t.gives(a.argmax(2), "ARGMAX", [x], "int32", axis=2)
    t.gives(b.sum(1, keepdims=True), "REDUCE_SUM", [y], axis=1)
    t.gives(c.prod(0, keepdims=True), "REDUCE_PRODUCT", [z], axis=0)
    t.gives([258], "REDUCE_SUM", [t.fed("bf16", [256, 1, 1])], axis=0)
    t.check()


def test_casts_round_to_even_saturate_and_wrap():
    t = Trial()
    a = [-INF, -3e9, -128.5, -2.5, -0.5, 0.5, 1.5, 127.5, 32767.5, 2.0**31, INF]
    x = t.fed("fp32", a)
    for type in ("int8", "int16", "int32"):
        t.gives([round(n) for n in np.clip(a, *limits(type))], "CAST", [x], type)
    wide = t.fed("fp32", [17, 19, 464, 465, 61440, 65520, 2**-10, 3 * 2**-11])
    t.gives([16, 20, 448, NAN, NAN, NAN, 0, 2**-9], "CAST", [wide], "fp8e4m3")
    t.gives([16, 20, 448, 448, INF, INF, 2**-10, 3 * 2**-11], "CAST", [wide], "fp8e5m2")
    t.gives([17, 19, 464, 465, 61440, INF, 2**-10, 3 * 2**-11], "CAST", [wide], "fp16")
    b = np.array([0, 256, -129, 2**24 + 2**16 + 1, -(2**31)])
    y = t.fed("int32", b)
    t.gives(each(lambda n: wrapped(n, 8), b), "CAST", [y], "int8")
    t.gives(b != 0, "CAST", [y], "bool")
    t.gives([0, 256, -129, 2**24 + 2**17, -(2**31)], "CAST", [y], "bf16")
    t.gives([0, 1], "CAST", [t.fed("bool", [0, 1])], "int16")
    t.check()


@pytest.mark.parametrize(("type", "given"), [("int16", Trial.known), ("fp8e4m3", Trial.fed)])
def test_elements_move(type, given):
    t = Trial()
    a, b = t.draw(type, 2, 3, 4), t.draw(type, 2, 2, 4)
    x, y = t.fed(type, a), t.fed(type, b)
    t.gives(np.concatenate([a, b, a], 1), "CONCAT", [x, y, x], axis=1)
    padded = np.pad(a, [(0, 1), (2, 0), (1, 3)], constant_values=5)
    t.gives(padded, "PAD", [x, given(t, "shape", [0, 1, 2, 0, 1, 3]), given(t, type, [5])])
    t.gives(a.reshape(4, 6), "RESHAPE", [x, given(t, "shape", [4, 6])])
    t.gives(a[:, ::-1], "REVERSE", [x], axis=1)
    t.gives(a[1:, :2, 1:3], "SLICE", [x, *(given(t, "shape", z) for z in ([1, 0, 1], [1, 2, 2]))])
    t.gives(np.tile(a, (2, 1, 3)), "TILE", [x, given(t, "shape", [2, 1, 3])])
    t.gives(a.transpose(2, 0, 1), "TRANSPOSE", [x], perms=[2, 0, 1])
    rows, batches, scattered = [[2, 0], [1, 2]], [[0], [1]], a.copy()
    scattered[batches, rows] = b
    t.gives(a[batches, rows], "GATHER", [x, t.fed("int32", rows)])
    t.gives(scattered, "SCATTER", [x, t.fed("int32", rows), y])
    t.check()


@pytest.mark.parametrize("type", ["int4", "int48"])
def test_packed_constants_are_unpacked(type):
    t = Trial()
    t.returns(t.op("IDENTITY", [t.known(type, a := t.draw(type, 5))], name="y"))
    assert trivet.load(written(t)).run({})["y"].tolist() == array(type, a.tolist()).tolist()
