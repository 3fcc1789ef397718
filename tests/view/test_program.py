"""The public view of loaded models: its records, its names, and what it keeps hidden."""

import pickle
import re
import subprocess
import sys
from pathlib import Path
from types import MappingProxyType

import numpy as np
import onnx
import pytest
import tosa_models
from onnx_models import Exporter, encoder, normal, parse, tokens

import trivet
from trivet.ir.graph import CONTRACTS
from trivet.view.vocabulary import ENTRIES

BRANCHES = """(bool flag, float[n, 3] x) => (float[] y) {
    y = If(flag) <then_branch = a () => (float[] u) { u = Softmax(x) },
                  else_branch = b () => (float[] v) { v = Neg(x) }> }"""
SUMS = "(float[n, m] x, int64[1] axes) => (float[] y) { y = ReduceSum(x, axes) }"


def load(source):
    return trivet.load(parse(source) if isinstance(source, str) else source, target="reference")


def only(program, op):
    (step,) = (step for step in program.instructions if step.op == op)
    return step


def test_instructions_have_the_attributes_of_their_ops():
    g, weight = Exporter(), normal(2, 4, 5)
    x = g.Transpose(g.input("x", np.float32, ["n", 2, 4]), perm=[1, 0, 2])
    y = g.Add(g.MatMul(x, weight), g.input("bias", np.float32, [5]))
    program = load(g.model(y=g.ReduceMax(y, [0, 2], keepdims=0))).program
    assert only(program, "transpose").attributes == {"permutation": (1, 0, 2)}
    assert only(program, "constant").attributes == {"bytes": weight.tobytes()}
    assert only(program, "broadcast_in_dim").attributes == {"broadcast_dimensions": (2,)}
    assert only(program, "reduce").attributes == {"by": "maximum", "dimensions": (0, 2)}
    product = only(program, "dot_general")
    assert list(product.attributes.values()) == [(0,), (0,), (2,), (1,)]
    assert product.input_slots[1:] == only(program, "constant").output_slots
    assert (product.dtype, str(product.extents)) == (np.float32, "((2, n, 5),)")
    assert list(map(str, program.inputs + program.outputs)) == [
        "x: float32[n, 2, 4]",
        "bias: float32[5]",
        "y: float32[n]",
    ]


def test_each_slot_is_filled_once_and_before_it_is_read():
    program = load(encoder()).program
    filled = list(program.input_slots)
    for step in program.instructions:
        assert set(step.input_slots) <= set(filled)
        filled += step.output_slots
    assert sorted(filled) == list(range(program.slot_count))
    assert set(program.output_slots) <= set(filled)


def test_axes_that_must_agree_are_one_symbol_and_the_rest_is_guards():
    program = load(encoder()).program
    assert [spec.shape for spec in program.inputs] == [("batch", "length")] * 2
    assert set(map(str, program.guards)) == {"1 <= batch", "1 <= length", "length <= 40"}


def test_a_program_prints_with_those_nested_in_it():
    lines = [line.partition("  #")[0] for line in str(load(BRANCHES).program).splitlines()]
    assert lines[:7] == [
        "%0: bool[] = input 'flag'",
        "%1: float32[n, 3] = input 'x'",
        "guard 1 <= n",
        "%2: float32[n, 3] = cond(%0, %1, %1)",
        "  true_branch:",
        "    %0: float32[n, 3] = input '0'",
        "    %1: float32[n, 3] = softmax(%0)",
    ]
    assert "        %1: float32[n] = reduce(%0, by='maximum', dimensions=(1,))" in lines
    assert lines[-1] == "output 'y' = %2"


@pytest.mark.parametrize("source", [BRANCHES, encoder()], ids=["branches", "encoder"])
def test_all_that_can_be_reached_is_public_and_cannot_be_changed(source):
    seen = set()

    def visit(item):
        if isinstance(item, str | bytes | int | float | np.dtype | None):
            return
        if isinstance(item, tuple | frozenset | MappingProxyType):
            for part in item.values() if isinstance(item, MappingProxyType) else item:
                visit(part)
            return
        assert getattr(trivet, type(item).__name__) is type(item)
        seen.add(type(item).__name__)
        for name in (name for name in dir(item) if not name.startswith("_")):
            if not callable(member := getattr(item, name)):
                visit(member)
                with pytest.raises(AttributeError):
                    setattr(item, name, member)

    visit(load(source).program)
    assert seen == {"Program", "Instruction", "Slot", "Extent", "Size", "Guard", "TensorSpec"}


def test_a_host_step_and_a_variable_show_as_what_they_are():
    program = load("(string[2] x) => (string[2] y) { y = StringConcat(x, x) }").program
    assert only(program, "host").attributes == {"name": "join"}
    assert (program.inputs[0].dtype, program.slots[0].dtype) == (object, np.int64)
    program = load(tosa_models.accumulator()).program.with_shapes({})
    assert len(program.inputs) == len(program.outputs) == 3


def test_a_program_loads_and_pickles():
    model, feeds = load(encoder()), tokens(2, 5)
    for program in model.program, model.program.with_shapes({"ids": (1, 3)}):
        copy = pickle.loads(pickle.dumps(program))
        assert str(copy) == str(program)
        np.testing.assert_equal(load(copy).run(feeds), model.run(feeds))


def test_shapes_outside_the_guards_get_a_program_of_their_own():
    program = load("(float[n] a, float[m] b) => (float[] y) { y = Add(a, b) }").program
    assert [step.op for step in program.instructions] == ["add"]
    fixed = program.with_shapes([(4,), (1,)])
    assert only(fixed, "broadcast_in_dim").static_output_shape(0) == (4,) and not fixed.guards


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"x": (2, 4)}, "axis 1 must be 3"),
        ({"z": (2, 3)}, "'z'"),
        ({}, "needs 'x'"),
        ([(2, 3)], "a tuple of integers for each"),
        ({"x": (2.0, 3)}, "a tuple of integers for each"),
        ({"x": (-1, 3)}, "a tuple of integers for each"),
    ],
)
def test_wrong_shapes_are_refused(shapes, message):
    with pytest.raises(trivet.InputError, match=message):
        load(BRANCHES).program.with_shapes(shapes)


def test_a_nested_program_is_no_model():
    nested = only(load(BRANCHES).program, "cond").programs["true_branch"]
    for attempt in (load, lambda program: program.with_shapes([(2, 3)])):
        with pytest.raises(trivet.InputError, match="outermost"):
            attempt(nested)


def test_a_model_that_an_input_shapes_has_a_program_for_each_call():
    model = load(SUMS)
    with pytest.raises(trivet.InputError, match=r"(?s)input 'axes'.*program_for"):
        _ = model.program
    program = model.program_for({"x": (2, 3), "axes": np.array([1])})
    assert program.pinned == {"axes": np.array([1]).tobytes()}
    assert program.with_shapes({"x": (5, 3)}).outputs[0].shape == (5, 1)


def test_a_model_from_the_cache_has_its_program(cache_folder, tmp_path):
    onnx.save(parse("(float[2] x) => (float[2] y) { y = Neg(x) }"), path := tmp_path / "m.onnx")
    trivet.load(path)
    program = trivet.load(path).program
    assert [step.op for step in program.instructions] == ["negate"]
    assert trivet.load(program, compile=False).compilations == 0


def test_importing_trivet_does_not_import_the_view():
    code = "import sys, trivet; sys.exit('trivet.view' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_contract_but_those_that_passes_make_has_a_public_name():
    from trivet.api import compiler  # noqa: F401 (it defines them all)
    from trivet.ops import random  # noqa: F401

    own = {name for name, op in CONTRACTS.items() if type(op).__module__.startswith("trivet.")}
    assert own - ENTRIES.keys() == {
        "fused",
        "provided",
        "winograd",
        "at_points",
        "projection",
        "to_blocks",
        "paged_attention",
        "from_points",
    }


def test_the_manual_lists_every_op_with_its_attributes():
    page = (Path(__file__).parents[2] / "docs" / "programs.md").read_text(encoding="utf-8")
    rows = page.partition("## Ops")[2].partition("## StableHLO")[0].splitlines()
    cells = [[re.findall("`(.*?)`", cell) for cell in row.split("|")[1:3]] for row in rows]
    listed = {op: set(row[1]) for row in cells if row for op in row[0]}
    assert listed == {op: set(attributes) for op, attributes in ENTRIES.values()} | {
        "constant": {"bytes"},
        "sizes": {"sizes"},
        "complex_to_pairs": set(),
        "pairs_to_complex": set(),
    }


def test_a_complex_input_or_output_has_a_complex_slot():
    program = trivet.trace(lambda z: z * 2, trivet.TensorSpec("z", np.dtype("complex64"), ("n",)))
    first, *between, last = program.instructions
    assert str(first) == "%1: float32[n, 2] = complex_to_pairs(%0)"
    assert (last.op, last.dtype, last.output_slots) == (
        "pairs_to_complex",
        np.complex64,
        program.output_slots,
    )
    assert {step.dtype for step in between} == {np.dtype("float32")}
    assert program.with_shapes([(3,)]).outputs[0].shape == (3,)


def test_a_traced_function_is_not_traced_again_to_be_loaded():
    calls = []
    program = trivet.trace(lambda x: calls.append(x) or x + 1, np.zeros(2))
    (y,) = load(program).run({"x": np.ones(2)}).values()
    assert y.tolist() == [2, 2] and len(calls) == 1


def test_an_extension_shows_as_one_with_its_options_and_its_lowering():
    scaled = trivet.Extension("scaled", lowering=lambda x, by: x * by)
    opaque = trivet.Extension("opaque", np.sort)
    first, second = trivet.trace(lambda x: opaque(scaled(x, by=3)), np.zeros(2)).instructions
    assert (first.op, first.attributes["options"]) == ("extension", (("by", 3),))
    assert first.programs["lowering"].instructions[-1].op == "multiply"
    assert second.attributes == {"options": (), "lowering": None, "name": "opaque"}
