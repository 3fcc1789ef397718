"""Validating the values of run-time constants, in each way that callers give them."""

import array as arrays
import struct

import ml_dtypes
import numpy as np
import pytest
from tosa_files import Block, written

import trivet
from trivet.tosa import validate

FAILED, BAD = "required_condition_failed", "invalid_encoding"


def kinds(file, values, level="8k"):
    return [problem.kind for problem in validate(file, level, values).problems]


def named(report):
    return [(x.kind, x.operator, x.value) for x in report.problems]


def negate(type):
    main = Block()
    inputs = main.input(type, [3], "x"), main.input(type, [1], "a"), main.input(type, [1], "b")
    return written(main.returns(main.op("NEGATE", inputs)))


def pad(type):
    main = Block()
    inputs = main.input(type, [1]), main.const("shape", [1, 1]), main.input(type, [1], "v")
    return written(main.returns(main.op("PAD", inputs, shape=[3])))


def tile():
    main = Block()
    inputs = main.input("int8", [1]), main.input("shape", [1], "v")
    return written(main.returns(main.op("TILE", inputs, shape=[2])))


def rescale(type, unsigned=False):
    main = Block()
    scale = main.const("int16", [1]), main.const("int8", [2])
    inputs = main.input(type, [1]), *scale, main.input(type, [1], "v"), main.const("int8", [0])
    return written(main.returns(main.op("RESCALE", inputs, "int8", input_unsigned=unsigned)))


def convolve_int4():
    main = Block()
    image, weight = main.input("int8", [1] * 4), main.input("int4", [1] * 4)
    rest = main.const("int32", [0]), main.const("int8", [0]), main.input("int4", [1], "v")
    window = {"pad": [0] * 4, "stride": [1, 1], "dilation": [1, 1], "acc_type": "int32"}
    return written(main.returns(main.op("CONV2D", [image, weight, *rest], "int32", **window)))


def long(number):
    return struct.pack("<q", number)


NEGATE = negate("int8")


@pytest.mark.parametrize(
    "values",
    [
        {"a": np.int8([1]), "b": np.int8([-128])},
        {"b": 1, "a": [2]},
        {1: b"\1", np.int64(2): bytearray(1)},
        {"a": np.int8(1), "b": np.array(1), "x": object(), "unknown": None},
        [(1, b"\xff"), (2, memoryview(b"\0\0")[::2])],
        [(0, b"not scanned"), (1, np.uint8([200])), (2, arrays.array("b", [1])), (9, b"")],
        [["a", b"\0"], ["b", np.int8([3])]],
        ((n, b"\0") for n in np.arange(1, 3)),
    ],
)
def test_values_may_come_in_any_natural_form(values):
    report = validate(NEGATE, values=values)
    assert (report.ok, report.unpredictable, report.runtime_constants) == (True, False, ("a", "b"))


def test_an_ordinary_tensor_is_not_even_fetched():
    class Lazy(dict):
        def __getitem__(self, name):
            assert name != "x"
            return 0

    assert validate(NEGATE, values=Lazy.fromkeys("xab")).ok


@pytest.mark.parametrize(
    ("ids", "value"), [((2, 1), "a"), ((1, 2, 2), "b"), (("b", "a"), "a"), (("a", "a", "b"), "a")]
)
def test_ids_must_strictly_ascend(ids, value):
    report = validate(NEGATE, values=[(identity, b"\0") for identity in ids])
    assert named(report) == [("values_out_of_order", "NEGATE", value)]


@pytest.mark.parametrize("values", [{"a": 0, "B": 0}, [(1, b"\0")], [(-1, b"\0"), (1, b"\0")]])
def test_a_missing_value_is_named(values):
    assert named(validate(NEGATE, values=values)) == [("missing_value", "NEGATE", "b")]


def test_without_values_only_the_file_is_checked():
    assert validate(NEGATE).ok
    assert kinds(NEGATE, {}) == kinds(NEGATE, []) == ["missing_value"] * 2


@pytest.mark.parametrize("values", [7, b"\0\0", [b"\0"], [(1.0, b"")], [(1, b""), ("b", b"")]])
def test_what_is_neither_a_mapping_nor_pairs_is_refused(values):
    with pytest.raises(trivet.InputError, match="values must be a mapping"):
        validate(NEGATE, values=values)


@pytest.mark.parametrize(
    ("file", "size"),
    [
        (pad("bool"), 1),
        (convolve_int4(), 1),
        (pad("fp8e5m2"), 1),
        (pad("bf16"), 2),
        (pad("int32"), 4),
        (rescale("int48"), 8),
        (tile(), 8),
    ],
    ids=["bool", "int4", "fp8", "bf16", "int32", "int48", "shape"],
)
def test_raw_bytes_must_have_exactly_the_length_of_the_value(file, size):
    assert [n for n in range(10) if kinds(file, [("v", bytes(n))]) != [BAD]] == [size]


@pytest.mark.parametrize(
    ("file", "level", "sound", "unsound"),
    [
        (pad("bool"), "8k", [b"\1", True, 1], [b"\2", 2, np.uint8([2]).view(bool), -1]),
        (convolve_int4(), "8k", [b"\7", b"\x09", b"\x80", -7], [b"\x08", -8, 8]),
        (convolve_int4(), "8k", [ml_dtypes.int4(-7)], [ml_dtypes.int4(-8)]),
        (rescale("int48"), "8k", [long(2**47 - 1), long(-(2**47))], [long(2**47), -(2**47) - 1]),
        (tile(), "8k", [long(2**31 - 1), long(-(2**31))], [long(2**31), long(-(2**31) - 1)]),
        (tile(), "none", [long(2**63 - 1), -(2**63)], [2**63, np.uint64(2**64 - 1), 2**70]),
        (pad("int8"), "8k", [255, -128, 1.0], [256, -129, 0.5, np.nan, [1, 2], [[1]], "1", None]),
        (pad("fp16"), "8k", [0.1, np.inf, np.nan, 65504], [1e5, 1e-9, 1j, [[1], [2, 3]]]),
    ],
    ids=["bool", "int4", "typed-int4", "int48", "shape", "shape-without-level", "int8", "fp16"],
)
def test_elements_must_be_in_the_range_of_their_type(file, level, sound, unsound):
    for value in sound:
        assert BAD not in kinds(file, {"v": value}, level), value
    for value in unsound:
        assert kinds(file, {"v": value}, level) == [BAD], value


@pytest.mark.parametrize("type", ["int16", "int32", "fp16", "bf16", "fp32", "fp8e4m3"])
def test_a_pad_may_be_filled_with_any_value(type):
    assert validate(pad(type), values={"v": -3}).ok


@pytest.mark.parametrize("zero", [32768, np.uint16([32768]), np.int16([-32768]), b"\0\x80"])
def test_the_middle_of_int16_is_a_zero_point_only_if_unsigned(zero):
    assert validate(rescale("int16", unsigned=True), values={"v": zero}).ok
    assert kinds(rescale("int16"), {"v": zero}) == [FAILED]


@pytest.mark.parametrize("type", ["fp16", "bf16"])
def test_negative_zero_is_zero_and_the_number_after_it_is_not(type):
    report = validate(negate(type), values=[(1, b"\0\x80"), (2, b"\1\x80")])
    assert named(report) == [(FAILED, "NEGATE", "b")]


def test_each_operator_that_reads_a_value_is_named_even_through_a_copy():
    main = Block()
    x, zero = main.input("int32", [1]), main.input("int32", [1], "zp")
    fine = main.const("int32", [0])
    main.op("NEGATE", [x, zero, fine], name="y")
    main.op("NEGATE", [x, fine, main.op("IDENTITY", [zero])], name="z")
    report = validate(written(main), values={"zp": 5})
    assert named(report) == [(FAILED, "NEGATE", "zp")] * 2
    assert report.problems[1].message == (
        "NEGATE for 'z' (operator 3): output_zp must be 0 unless it is int8, "
        "but it is 5, of int32 (see 'zp')"
    )


def test_one_bad_value_does_not_hide_another():
    report = validate(negate("int16"), values={"a": b"\0", "b": 1})
    assert named(report) == [(BAD, "NEGATE", "a"), (FAILED, "NEGATE", "b")]
