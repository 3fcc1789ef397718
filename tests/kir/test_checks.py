"""In a checked kernel, an access out of bounds is a failure that names it, and touches nothing."""

from dataclasses import replace

import numpy as np
import pytest
from support.lanes import launch

from trivet.ir import dims
from trivet.ir.dtypes import boolean, i32, i64, u8
from trivet.kir import flow, nodes
from trivet.kir.builder import KernelBuilder
from trivet.kir.checks import checked
from trivet.kir.nodes import Access


def sketch(body):
    """Two workgroups of four lanes do `body(k, y, place)`. The eight places are those of y."""
    k = KernelBuilder("wild", lanes=4)
    (group,), y = k.grid(2), k.buffer("y", i32, 8, Access.UPDATE)
    body(k, y, 4 * group + k.lane)
    return k.finish()


def going_on(kernel):
    """As on a GPU, where a failure stops no lane."""

    def stripped(block):
        kept = [x for x in block if not isinstance(x, nodes.Fail)]
        return tuple(
            flow.with_blocks(x, list(map(stripped, nodes.blocks(x)))) if nodes.blocks(x) else x
            for x in kept
        )

    return replace(kernel, body=stripped(kernel.body))


def one(k):
    return k.constant(1, i32)


def wrapping(k, y, place):
    """By its exact value the loop has no turn. The machine wraps, and finds that it has."""
    huge = k.bind(k.index(2**62), "n", None)
    with k.loop(0, dims.minimum(-3 * huge, 9)) as i:
        k.load(y, i)


def past_a_mask(k, y, place):
    k.load(y, 6, 4, k.constant([True, True, False, True], boolean))


WILD = {
    "load": (lambda k, y, place: k.load(y, place + 1), 8),
    "store": (lambda k, y, place: k.store(y, place - 1, one(k)), -1),
    "atomic": (lambda k, y, place: k.atomic("add", y, place + 1, 1), 8),
    "far": (lambda k, y, place: k.store(y, 2**40, one(k)), 2**40),
    "past 64 bits": (lambda k, y, place: k.store(y, 2**64 - 5, one(k)), -5),
    "shared": (lambda k, y, place: k.store(k.shared("tile", i32, 3), k.lane, one(k)), 3),
    "local": (lambda k, y, place: k.store(k.local("own", i32, 3), k.lane, one(k)), 3),
    "empty": (lambda k, y, place: k.load(k.shared("none", i32, 0), 0), 0),
    "vector": (lambda k, y, place: k.load(y, 5, 4), 8),
    "gather": (lambda k, y, place: k.load(y, k.constant([1, -7, 9], i64)), -7),
    "mask": (past_a_mask, 9),
    "wrapping": (wrapping, 8),
}


@pytest.mark.parametrize("name", WILD)
def test_an_access_out_of_bounds_fails_with_its_index(name):
    body, index = WILD[name]
    guarded = checked(sketch(body))
    assert launch(guarded.kernel, [np.zeros(8, "i4")])[0] == (0, 0, index)
    assert launch(going_on(guarded.kernel), [np.zeros(8, "i4")], "interpreter")[0] is None


def test_the_bounds_that_a_symbol_claims_are_not_trusted():
    guarded = checked(sketch(lambda k, y, place: k.load(y, k.named(place + 1, "n", below=8))))
    assert launch(guarded.kernel, [np.zeros(8, "i4")])[0] == (0, 0, 8)


def test_the_error_names_the_statement_its_region_and_the_fix():
    def body(k, y, place):
        with k.when(k.index(place) < 7):
            k.load(y, place + 1)
        with k.region("shift"):
            k.store(y, 9, one(k))

    guarded = checked(kernel := sketch(body))
    error = guarded.error(*launch(guarded.kernel, [np.zeros(8, "i4")])[0][1:])
    assert str(error) == (
        "kernel 'wild' has an out-of-bounds access at `y[9] = i32(1)` in region 'shift': y[9] is "
        "out of bounds, as its length is 8.\n"
        "Fix: correct the index, or put the access under a condition that tests it."
    )
    assert error.statements[0] is kernel.body[-2]


def test_an_access_that_is_proved_inside_is_not_tested():
    def body(k, y, place):
        byte = k.bind(k.load(y, place).cast(u8).cast(i64), "n", 0, 255)
        with k.loop(0, 4) as i:
            k.load(y, i + k.lane), k.load(y, byte // 32), k.load(y, (byte * place) % 8)

    assert checked(kernel := sketch(body)) == (kernel, ())


@pytest.mark.parametrize("together", [False, True])
def test_a_search_that_runs_off_its_buffer_ends_even_where_lanes_go_on(together):
    k = KernelBuilder("search", lanes=2)
    x, y = k.buffer("x", i32, 4, Access.READ), k.buffer("y", i64, 2, Access.WRITE)
    at, running = k.variable(k.index(0 if together else k.lane)), k.variable(k.index(0) < 1)
    with k.repeat(running):
        running.value = k.load(x, k.bind(at.value, "n")).differs(7)
        at.value += 1
        if together:
            k.barrier()
    k.store(y, k.lane, at.value)
    arrays = [np.zeros(4, "i4"), np.zeros(2, "i8")]
    assert launch(going_on(checked(k.finish()).kernel), arrays, "interpreter")[1][1].tolist() == [
        5,
        5,
    ]
