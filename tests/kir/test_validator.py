"""The validator refuses what LLVM would abort on."""

import pytest

from trivet.errors import ModelError
from trivet.ir.dtypes import f16, f32, i32, i64
from trivet.kir import nodes
from trivet.kir.builder import KernelBuilder
from trivet.kir.nodes import Access, Type
from trivet.kir.validator import validate


def value_from_a_closed_block(k, x, y):
    with k.loop(0, 4) as i:
        value = k.load(x, i)
    k.store(y, 0, value)


def branch_on_a_vector(k, x, y):
    with k.when(k.load(x, 0, 4) < 0):
        pass


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (value_from_a_closed_block, "is not defined here"),
        (branch_on_a_vector, "is boolx4, but must be bool"),
        (lambda k, x, y: k.load(y, 0), "y is write-only"),
        (lambda k, x, y: k.store(x, 0, k.load(x, 0)), "x is read-only"),
        (lambda k, x, y: k.store(y, 0, k.index(1)), "is i64, but must be f32"),
        (lambda k, x, y: k.load(x, 0) + k.index(1), "is i64, but must be f32"),
        (lambda k, x, y: k.load(x, 0, 2) + k.load(x, 0, 4), "but must be f32x2"),
        (lambda k, x, y: k.load(x, 0) << 1, "shl takes 2 of"),
        (lambda k, x, y: k.load(x, 0).bitcast(i64), "sizes differ"),
        (lambda k, x, y: k.load(x, 0).cast(f16), "do not compute in f16"),
        (lambda k, x, y: k.local("half", f16, 1), "cannot hold f16"),
        (lambda k, x, y: k.elements(k.load(x, 0, 4), 8), "a pick is out of range"),
        (lambda k, x, y: k.load(x, 0, 1, k.index(0) < 1), "only a vector takes a mask"),
        (lambda k, x, y: k.load(x, k.constant([0, 1], i32)), "must be i64x2"),
        (lambda k, x, y: k.append(nodes.System(k.fresh(Type(i64)), "pause", ())), "runtime"),
    ],
)
def test_an_invalid_kernel_is_refused(body, complaint):
    k = KernelBuilder("faulty")
    body(k, k.buffer("x", f32, 4, Access.READ), k.buffer("y", f32, 4, Access.WRITE))
    with pytest.raises(ModelError, match=f"kernel 'faulty' is invalid.*{complaint}"):
        validate(k.finish())
