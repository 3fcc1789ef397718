"""Mesa's driver silently ends a lane's loops after 65,535 turns. No wrong answer comes of it."""

import numpy as np
import pytest
from support.webgpu import launch

import trivet
from trivet.ir.dims import Symbol
from trivet.ir.dtypes import i64, u32
from trivet.kir.builder import KernelBuilder
from trivet.kir.nodes import Access

TURNS = Symbol("turns", 0)


def counted(k, count):
    with k.loop(0, TURNS):
        count.value += 1


def nested(k, count):
    with k.loop(0, TURNS // 100), k.loop(0, 100):
        count.value += 1


def in_a_row(k, count):
    for _ in range(2):
        with k.loop(0, TURNS // 2):
            count.value += 1


def with_barriers(k, count):
    with k.loop(0, TURNS):
        k.barrier()
        count.value += 1


def open_ended(k, count):
    running = k.variable(k.index(TURNS) > 0)
    with k.repeat(running):
        count.value += 1
        running.value = count.value < k.index(TURNS).cast(u32)


def counting(device, body, turns, steps=0):
    """Each lane stores its count, and one more `steps` of arithmetic on it."""
    k = KernelBuilder("count", lanes=2)
    y = k.buffer("y", u32, 4, Access.UPDATE)
    count = k.variable(k.load(y, k.lane))
    body(k, count)
    k.store(y, k.lane, other := count.value)
    for step in range(steps):
        other = (other ^ (other >> 3)) * (2 * step + 1)
    k.store(y, k.lane + 2, other)
    return launch(device, k.finish(), np.zeros(4, np.uint32), scalars={TURNS: turns})[0][
        :2
    ].tolist()


@pytest.mark.parametrize("body", [counted, nested, in_a_row, with_barriers])
def test_a_counted_loop_goes_past_the_limit(device, body):
    assert counting(device, body, 70_000) == [70_000] * 2


@pytest.mark.parametrize("steps", [0, 200], ids=["small", "so large that Mesa specializes it"])
def test_a_loop_that_is_cut_short_is_an_error(device, steps):
    if device.dialect.iterations is None:
        assert counting(device, open_ended, 70_000, steps) == [70_000] * 2
        return
    assert counting(device, open_ended, 65_000, steps) == [65_000] * 2
    with pytest.raises(trivet.ResourceError, match=r"'count' loops more than 65,535 .*\nFix: "):
        counting(device, open_ended, 70_000, steps)


@pytest.mark.parametrize(
    ("function", "length"),
    [(np.sum, 1_200_000), (np.prod, 70_000), (np.cumsum, 70_000), (lambda x: x @ x, 1_100_000)],
    ids=["sum", "product", "scan", "dot"],
)
def test_long_reductions_take_every_element(device, function, length):
    x = np.ones(length, np.float32)
    x[-1] = 3
    np.testing.assert_array_equal(trivet.jit(function, target="webgpu")(x), function(x))


@pytest.mark.parametrize("lanes", [1, 12])
def test_the_lanes_that_pad_a_workgroup_do_not_prolong_its_loops(device, lanes):
    k = KernelBuilder("padded", lanes=lanes)
    x, y = k.buffer("x", u32, 2, Access.READ), k.buffer("y", u32, 2 * lanes, Access.WRITE)
    (group,) = k.grid(2)
    with k.loop(0, k.bind((3 - k.load(x, group)).cast(i64), "turns")):
        k.barrier()
    power = k.variable(k.load(x, group))
    with k.repeat(small := k.variable(power.value < 100)):
        power.value *= 2
        small.value = power.value < 100
    k.store(y, group * lanes + k.lane, power.value)
    _, found = launch(device, k.finish(), np.uint32([2, 2]), np.zeros(2 * lanes, np.uint32))
    assert found.tolist() == [128] * 2 * lanes


def test_more_workgroups_than_one_dimension_holds_each_run_once(device):
    k = KernelBuilder("many")
    y, (group,) = k.buffer("y", u32, 1, Access.UPDATE), k.grid(70_001)
    k.atomic("add", y, 0, k.index(group + 1).cast(u32))
    assert launch(device, k.finish(), np.uint32([0]))[0].tolist() == [70_001 * 70_002 // 2]
