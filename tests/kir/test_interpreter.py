"""The interpreter reports what machine code would get wrong silently."""

import numpy as np
import pytest

from trivet.ir.dtypes import f32, i64
from trivet.kir.builder import KernelBuilder
from trivet.kir.interpreter import CheckFailed, KernelFault, interpret
from trivet.kir.nodes import Access


def run(body, access=Access.WRITE):
    """Runs two workgroups of `body(k, x, y, workgroup)`, and gives y."""
    k, arrays = KernelBuilder("test"), [np.array([3, 4], "f4"), np.zeros(2, "f4")]
    body(k, k.buffer("x", f32, 2, Access.READ), k.buffer("y", f32, 2, access), *k.grid(2))
    interpret(k.finish(), arrays, {})
    return arrays[1].tolist()


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (lambda k, x, y, g: k.load(x, g, 2), r"x\[2\] is out of bounds"),
        (lambda k, x, y, g: k.store(y, g - 1, k.load(x, g)), r"y\[-1\] is out of bounds"),
        (lambda k, x, y, g: k.store(y, 0, k.load(x, g)), r"y\[0\] is in a race"),
        (lambda k, x, y, g: k.load(k.local("t", f32, 1), 0), "is read before it is written"),
        (lambda k, x, y, g: None, r"y\[0\] is never written"),
        (lambda k, x, y, g: k.named(g + 1, "n", below=2), "is 2, outside its bounds"),
    ],
)
def test_a_fault_is_reported(body, complaint):
    with pytest.raises(KernelFault, match=complaint):
        run(body)


@pytest.mark.parametrize("writer", [0, 1])
def test_reading_what_another_workgroup_writes_is_a_race_in_either_order(writer):
    def body(k, x, y, g):
        value = k.load(y, 0)
        with k.when(k.index(g).equals(writer)):
            k.store(y, 0, value)

    with pytest.raises(KernelFault, match="is in a race"):
        run(body, Access.UPDATE)


def test_masked_elements_are_zero_and_are_not_touched():
    def body(k, x, y, g):
        lanes = k.load(x, g, 2, k.constant([0, 1], i64) + k.index(g) < 2)
        k.store(y, g, k.elements(lanes, 0) + k.elements(lanes, 1))

    assert run(body) == [7, 4]


def test_a_failed_check_gives_its_number_and_the_culprit():
    with pytest.raises(CheckFailed) as failure:
        run(lambda k, x, y, g: k.fail(5, k.index(-9)))
    assert (failure.value.check, failure.value.found) == (5, -9)
