"""The interpreter reports what machine code would get wrong silently."""

import itertools
import re

import numpy as np
import pytest

from trivet.ir.dtypes import f32, i32, i64, u32
from trivet.kir import nodes
from trivet.kir.builder import KernelBuilder
from trivet.kir.interpreter import CheckFailed, Counts, KernelFault, interpret, profile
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


# Many lanes


def lanes_of(body):
    """Three workgroups of four lanes do `body(k, y, tile, workgroup)`."""
    k = KernelBuilder("test", lanes=4)
    body(k, k.buffer("y", i32, 12, Access.UPDATE), k.shared("tile", i32, 4), *k.grid(3))
    return k.finish()


def fault_of(kernel):
    with pytest.raises(KernelFault) as caught:
        interpret(kernel, [np.zeros(12, "i4")], {})
    return caught.value


def only(k, group, party):
    return k.when(k.index(4 * group + k.lane).equals(4 * party[0] + party[1]))


def one(k):
    return k.constant(1, i32)


def half_filled(k, y, tile, g):
    with k.when(k.index(g + k.lane) < 5):
        k.store(tile, k.lane, one(k))
    k.barrier()
    k.load(tile, 3 - k.lane)


def anothers_local(k, y, tile, g):
    own = k.local("own", i32, 1)
    with k.when(k.index(k.lane).differs(2)):
        k.store(own, 0, one(k))
    k.barrier()
    k.load(own, 0)


def left_behind(k, y, tile, g):
    with k.when(k.index(g * k.lane) < 4):
        k.barrier()


@pytest.mark.parametrize(
    ("body", "party", "problem"),
    [
        (lambda k, y, t, g: k.load(y, 5 * g + k.lane), (2, 2), "y[12] is out of bounds"),
        (lambda k, y, t, g: k.store(t, g + k.lane, one(k)), (1, 3), "tile_0[4] is out of bounds"),
        (lambda k, y, t, g: k.atomic("or", y, 2 - k.lane, 1), (0, 3), "y[-1] is out of bounds"),
        (lambda k, y, t, g: k.load(y, 3 * k.lane, 4), (0, 3), "y[12] is out of bounds"),
        (lambda k, y, t, g: k.atomic("add", t, 1, 1), (0, 0), "is read before it is written"),
        (half_filled, (2, 0), "tile_0[3] is read before it is written"),
        (anothers_local, (0, 2), "is read before it is written"),
        (left_behind, (2, 2), "this lane does not reach it"),
    ],
)
def test_a_fault_names_its_lane_and_statement(body, party, problem):
    fault = fault_of(kernel := lanes_of(body))
    assert (fault.workgroup, fault.lane) == party
    assert fault.statements[0] is [*nodes.walk(kernel.body)][-1]
    assert f"in lane {party[1]} of workgroup {party[0]}, at `" in str(fault)
    assert problem in str(fault) and "\nFix: " in str(fault)


ACCESSES = {
    "load": lambda k, buffer: k.load(buffer, 2),
    "store": lambda k, buffer: k.store(buffer, 2, one(k)),
    "atomic": lambda k, buffer: k.atomic("add", buffer, 2, 1),
}


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(("first", "second"), [*itertools.product(ACCESSES, repeat=2)])
def test_two_accesses_race_just_where_nothing_orders_them(first, second, shared):
    """The first is by lane 1 of workgroup 1."""
    for other, barrier in itertools.product([(1, 1), (1, 3), (0, 1), (2, 0)], [False, True]):

        def body(k, y, tile, g, other=other, barrier=barrier):
            k.store(tile, k.lane, one(k))
            k.barrier()
            with only(k, g, (1, 1)), k.region("early"):
                ACCESSES[first](k, tile if shared else y)
            if barrier:
                k.barrier()
            with only(k, g, other), k.region("late"):
                ACCESSES[second](k, tile if shared else y)

        kernel, conflict = lanes_of(body), first != second or first == "store"
        unordered = (other != (1, 1) and not barrier) if other[0] == 1 else not shared
        if not (conflict and unordered):
            interpret(kernel, [np.zeros(12, "i4")], {})
            continue
        fault = fault_of(kernel)
        assert (fault.workgroup, fault.lane) == other
        assert [type(x).__name__.lower() for x in fault.statements] == [second, first]
        assert re.search(r"data race.*'late'.*by lane 1 of workgroup 1, at .*'early'", str(fault))
        assert ("put a barrier" in str(fault)) == (other[0] == 1)


def test_lanes_that_store_to_one_element_at_once_race():
    fault = fault_of(lanes_of(lambda k, y, tile, g: k.store(tile, k.lane // 2, one(k))))
    assert "give each lane elements of its own" in str(fault)


@pytest.mark.parametrize("writer", range(4))
def test_a_store_races_with_the_loads_of_others_though_its_own_lane_loaded_too(writer):
    def body(k, y, tile, g):
        k.load(y, g)
        with only(k, g, (1, writer)):
            k.store(y, g, one(k))

    assert "y[1] is in a race" in str(fault_of(lanes_of(body)))


def test_a_tile_that_is_filled_again_needs_a_second_barrier():
    def body(k, y, tile, g):
        with k.loop(0, 2):
            k.store(tile, k.lane, one(k))
            k.barrier()
            k.load(tile, 3 - k.lane)

    assert [type(x) for x in fault_of(lanes_of(body)).statements] == [nodes.Store, nodes.Load]


@pytest.mark.parametrize("dtype", [i32, u32])
@pytest.mark.parametrize(
    ("op", "steps"),
    [("add", [6, 9, 14]), ("min", [6, 3, 3]), ("max", [6, 6, 6]), ("exchange", [6, 3, 5])],
)
def test_an_atomic_gives_each_lane_what_those_before_it_left(op, steps, dtype):
    k = KernelBuilder("test", lanes=3)
    x, y = k.buffer("x", dtype, 1, Access.UPDATE), k.buffer("y", dtype, 3, Access.WRITE)
    k.store(y, k.lane, k.atomic(op, x, 0, k.index(3 + 2 * k.lane).cast(dtype)))
    interpret(k.finish(), arrays := [np.array([6], dtype.numpy), np.zeros(3, dtype.numpy)], {})
    assert arrays[1].tolist() == steps


def test_a_profile_counts_the_work_of_each_region():
    def body(k, y, tile, g):
        with k.region("fill"):
            k.store(tile, k.lane, k.load(y, 4 * g + k.lane) + 1)
            with k.region("meet"):
                k.barrier()

    counts = profile(lanes_of(body), [np.zeros(12, "i4")], {})
    assert counts[("fill",)] == Counts(statements=36, arithmetic=12, loaded=48, scratch=48)
    assert counts["fill", "meet"] == Counts(statements=12, barriers=3)
