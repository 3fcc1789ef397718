"""Branches, loops and variables, and constant operands that are only known in the run."""

import numpy as np
import pytest
from tosa_files import Block, written
from tosa_runs import branch, counted, loop

import trivet


def add_to(block, variable, amount, initial=None):
    """Gives the variable's new value."""
    held = block.variable(variable, "fp32", [2], initial)
    total = block.op("ADD", [block.op("VARIABLE_READ", [held]), amount])
    block.add("VARIABLE_WRITE", [total], [held])
    return block.op("VARIABLE_READ", [held])


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_variables_go_through_nested_branches_and_loops_and_outlast_a_run(target):
    main, body, test = Block(), Block("body"), counted("test", ("fp32", [2]))
    odd, even = Block("odd"), Block("even")
    odd.returns(add_to(odd, "odd", odd.input("fp32", [2])))
    even.returns(even.input("fp32", [2]))
    add_to(test, "tests", test.const("fp32", [1, 1]))
    n, x, one = body.input("int32", []), body.input("fp32", [2]), body.const("int32", 1)
    flag = body.op("CAST", [body.op("BITWISE_AND", [n, one])], "bool")
    body.returns(body.op("SUB", [n, one]), *branch(body, flag, odd, even, x))
    n, x = main.input("int32", [], "n"), main.input("fp32", [2], "x")
    add_to(main, "odd", main.const("fp32", [1, 0]), initial=[0, 10])
    main.returns(main.op("IDENTITY", [loop(main, test, body, n, x)[1]], name="y"))
    model = trivet.load(written(main, test, body, odd, even), target=target)

    for _ in range(2):
        held, tests = np.array([0.0, 10]), 0
        for turns in (3, 0, 4):
            y, held, tests = np.array([1.0, 2]), held + np.eye(2)[0], tests + turns + 1
            for _ in range(1, turns + 1, 2):
                y = held = held + y
            found = model.run({"n": np.array(turns, np.int32), "x": np.float32([1, 2])})
            assert found["y"].tolist() == y.tolist()
            assert model.variables["odd"].tolist() == held.tolist()
            assert model.variables["tests"].tolist() == [tests] * 2
        model.reset()
    if target == "cpu":
        assert all(step["native"] for step in model.explain().to_dict()["steps"])


@pytest.mark.parametrize("target", ["cpu", "reference"])
def test_a_variable_shares_no_memory_with_the_caller(target):
    main = Block()
    x, held = main.input("int8", [2], "x"), main.variable("last", "int8", [2], [7, 8])
    before = main.op("VARIABLE_READ", [held], name="before")
    main.add("VARIABLE_WRITE", [x], [held])
    main.returns(before, main.op("VARIABLE_READ", [held], name="after"))
    model, found = trivet.load(written(main), target=target), []
    for n in (1, 2, 3):
        outputs = model.run({"x": (given := np.int8([n, n]))})
        found.append([y.tolist() for y in outputs.values()])
        for array in (given, *outputs.values()):
            array[:] = 99
    assert found == [[[7, 8], [1, 1]], [[1, 1], [2, 2]], [[2, 2], [3, 3]]]


def negating(name):
    block = Block(name)
    x, zero = block.input("int16", [2]), block.input("int16", [1])
    return block.returns(block.op("NEGATE", [x, zero, block.const("int16", [0])]))


def test_a_zero_point_given_to_a_branch_is_checked_if_that_is_taken():
    main, then, idle = Block(), negating("then"), Block("idle")
    idle.returns(idle.input("int16", [2])).input("int16", [1])
    flag, zero = main.input("bool", [1, 1], "flag"), main.input("int16", [1], "zero")
    main.returns(*branch(main, flag, then, idle, main.const("int16", [1, 2]), zero))
    model = trivet.load(written(main, then, idle))

    def run(flag, zero):
        (y,) = model.run({"flag": np.array([[flag]]), "zero": np.int16([zero])}).values()
        return y.tolist()

    assert run(True, 0) == [-1, -2]
    assert run(False, 1) == [1, 2]
    with pytest.raises(trivet.InputError, match="input1_zp"):
        run(True, 1)


@pytest.mark.parametrize(("type", "allowed", "wrong"), [("fp16", -0.0, np.nan), ("int32", 0, 1)])
def test_a_computed_zero_point_must_be_zero(type, allowed, wrong):
    main = Block()
    x = main.input(type, [1], "x")
    zero = main.op("REVERSE", [x], axis=0)
    main.returns(main.op("NEGATE", [main.const(type, [3]), zero, zero], name="y"))
    model = trivet.load(written(main))
    dtype = model.inputs[0].dtype
    assert model.run({"x": np.array([allowed], dtype)})["y"].tolist() == [-3]
    with pytest.raises(trivet.InputError, match="_zp"):
        model.run({"x": np.array([wrong], dtype)})


def test_a_wrong_zero_point_computed_from_constants_is_refused():
    main = Block()
    zero = main.op("ABS", [main.const("fp32", [1])])
    main.returns(main.op("NEGATE", [main.input("fp32", [1], "x"), zero, zero]))
    with pytest.raises(trivet.ModelError, match="input1_zp must be 0, but it comes to 1"):
        trivet.load(written(main))
