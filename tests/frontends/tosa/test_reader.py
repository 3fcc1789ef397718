"""Reading TOSA's FlatBuffers: what writers vary, and what damage does."""

import contextlib
import random
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from tosa_files import Block, Writer, written

import trivet
from trivet.frontends.tosa.reader import read
from trivet.tosa import validate

INT8, CONST, MAXIMUM = ("Uint32", 3), ("Uint32", 67), 26
AT_THE_END = 1024


def by_hand(tensor=(), operator=lambda w: (), repeats=1):
    """A constant 'c' of three int8, whose tables take more fields or others."""
    w = Writer()
    fields = dict(enumerate([w.text("c"), w.ints([3]), INT8, w.bytes(b"\1\2\3")])) | dict(tensor)
    declared = w.table(*map(fields.get, range(9)))
    fields = {0: CONST, 4: w.texts(["c"])} | dict(operator(w))
    operators = w.tables([w.table(*map(fields.get, range(6)))] * repeats)
    block = w.table(w.text("main"), operators, w.tables([declared]), None, w.texts(["c"]))
    regions = w.tables([w.table(None, w.tables([block] * repeats))])
    w.builder.Finish(w.table(w.table(("Int32", 1), ("Int32", 0)), regions), b"TOSA")
    return bytes(w.builder.Output()).ljust(AT_THE_END, b"\0") + b"\7\10\11"


def main_of(file):
    return read(memoryview(file), "the file").main


def outside(offset, size=3):
    return {7: ("Uint64", offset), 8: ("Uint64", size)}


@pytest.mark.parametrize(
    ("fields", "data"), [({}, [1, 2, 3]), (outside(1), [1, 2, 3]), (outside(AT_THE_END), [7, 8, 9])]
)
def test_a_constant_lies_in_the_flatbuffer_or_after_it(fields, data):
    assert validate(by_hand(fields)).ok
    assert list(main_of(by_hand(fields)).tensors["c"].data) == data


@pytest.mark.parametrize(
    ("file", "words"),
    [
        (b"", "identifier"),
        (b"module { func.func @main() }", "MLIR text"),
        (written(), "no block"),
        (by_hand(outside(AT_THE_END + 1)), "points to 3 bytes"),
        (by_hand(outside(2, 2**64 - 1)), "points to"),
        (by_hand({2: ("Uint32", 13)}), "type number 13"),
        (by_hand({5: ("Bool", True)}), "no rank"),
        (by_hand(operator=lambda w: {0: ("Uint32", 76)}), "number 76"),
        (by_hand(operator=lambda w: {0: ("Uint32", MAXIMUM)}), "attributes of one"),
        (by_hand(operator=lambda w: {5: w.table(w.text(b"\xff"))}), "UTF-8"),
        (by_hand(repeats=5000), "overlap"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_file_that_holds_no_graph_is_refused_with_the_cause(file, words):
    with pytest.raises(trivet.ModelError, match=words):
        validate(file)


@pytest.mark.parametrize(("version", "draft"), [((1, 0, 0), False), ((1, 0, 2), True)])
def test_any_patch_of_1_0_is_read(version, draft):
    assert validate(written(Block(), version=version, draft=draft)).ok


@pytest.mark.parametrize("version", [(0, 80, 0), (1, 1, 0)])
def test_another_version_is_refused(version):
    with pytest.raises(trivet.ModelError, match=f"TOSA {version[0]}.{version[1]}.0"):
        validate(written(Block(), version=version))


def test_a_location_is_quoted_and_cut_short():
    file = by_hand({3: None}, lambda w: {5: w.table(w.text("model.mlir:4\n" + "x" * 9999))})
    (problem,) = validate(file).problems
    assert problem.message.startswith(r"CONST for 'c' (operator 0, from 'model.mlir:4\nxx")
    assert len(problem.message) < 300


def test_nans_propagate_unless_a_file_says_otherwise():
    main = Block()
    main.op("MAXIMUM", [main.input("fp32", [])] * 2, nan_mode=None)
    assert main_of(written(main)).operators[0].attributes == {"nan_mode": "PROPAGATE"}


def test_the_region_called_main_is_the_graph_wherever_it_stands():
    assert main_of(written(Block("first"), Block())).name == "main"
    assert main_of(written(Block("first"), Block("second"))).name == "first"


def varied():
    """A valid graph with a variable, a loop, a run-time constant and most kinds of attribute."""
    main, test, body = Block(), Block("test"), Block("body")
    state, zero = main.variable("v", "int8", [1, 3, 3, 1], np.ones(9)), main.const("int8", [0])
    x = main.op("VARIABLE_READ", [state], spelled="IDENTITY")
    main.add("VARIABLE_WRITE", [main.input("int8", [1, 3, 3, 1], "x")], [state], "IDENTITY")
    operands = x, main.const("int4", np.ones((1, 1, 1, 1))), main.const("int32", [5])
    zeros = main.input("int8", [1], "zp"), main.const("int4", [0])
    window = {"pad": [0] * 4, "stride": [1, 1], "dilation": [1, 1], "acc_type": "int32"}
    x = main.op("CONV2D", [*operands, *zeros], "int32", **window)
    scale = main.const("int32", [2**30]), main.const("int8", [30]), main.const("int32", [0])
    x = main.op("RESCALE", [x, *scale, zero], "int8", scale32=True)
    x = main.op("CLAMP", [x], min_val=b"\0", max_val=b"\x64")
    x = main.op("TILE", [x, main.const("shape", [1, 1, 1, 2])], shape=[1, 3, 3, 2], name="y")
    test.returns(test.op("GREATER", [test.const("int32", 3), test.input("int32", [])], "bool"))
    body.returns(body.op("ADD", [body.input("int32", []), body.const("int32", 1)]))
    graphs = {"cond_graph": "test", "body_graph": "body"}
    main.returns(x, main.op("WHILE_LOOP", [main.const("int32", 0)], name="n", **graphs))
    return written(main, test, body)


FEEDS = {"x": np.zeros((1, 3, 3, 1), np.int8), "zp": np.int8([-1])}


def mutants(file, count):
    chance = random.Random(5)
    for _ in range(count):
        words = np.frombuffer(bytearray(file), "<u4")
        if chance.random() < 0.5:
            words.view(np.uint8)[chance.randrange(len(file))] = chance.randrange(256)
        else:
            counts = np.flatnonzero((words > 0) & (words < 80))
            words[chance.choice(counts)] = chance.choice([0, 2, 7, 2**20, 2**31 - 1, 2**32 - 1])
        yield words.tobytes()


def test_variable_operators_may_be_spelled_as_identities():
    outputs = trivet.load(varied()).run(FEEDS)
    assert (outputs["y"].tolist(), outputs["n"]) == (np.full((1, 3, 3, 2), 7).tolist(), 3)


def test_a_truncated_file_is_refused():
    file = varied()
    for size in range(0, len(file) - 4, 7):
        with pytest.raises(trivet.ModelError):
            validate(file[:size])


@pytest.mark.filterwarnings("ignore::trivet.UnpredictableWarning")
def test_a_mutated_file_gives_an_error_or_a_result():
    outcomes = Counter()
    for file in mutants(varied(), 600):
        try:
            ok = validate(file, "none", FEEDS).ok
        except trivet.ModelError:
            outcomes["damaged"] += 1
            continue
        outcomes["valid" if ok else "invalid"] += 1
        if ok and outcomes["valid"] % 25 == 0:
            with contextlib.suppress(trivet.InputError, trivet.ResourceError):
                trivet.load(file, level="none").run(FEEDS, timeout=0.2)
                outcomes["ran"] += 1
    assert outcomes.keys() == {"damaged", "invalid", "valid", "ran"}


def test_loading_allocates_nothing_for_what_a_file_only_declares():
    main, size, one = Block(), 2**31 - 1, [1]
    main.returns(
        main.op("TILE", [main.const("int8", one), main.const("shape", [size])], shape=[size]),
        main.op("REVERSE", [main.input("int8", [size])], axis=0),
        main.op("VARIABLE_READ", [main.variable("v", "int8", [size])]),
    )
    tracemalloc.start()
    try:
        trivet.load(written(main))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2**27
