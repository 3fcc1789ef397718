"""Scatters, running totals and sorts give their NumPy definitions' bits, on any threads."""

import numpy as np
import pytest
from support import data
from support.fences import RunFailed
from support.oracles import assert_programs_give, assert_right
from support.ordered import argsort, cumulate, scatter
from support.programs import TUNED, plan
from support.sketch import Sketch
from support.sweep import seeds
from toy_graphs import COUNT, FREE, Toy, call, floats

from trivet import ops
from trivet.ir.dtypes import f32, i64
from trivet.ir.printer import format_module
from trivet.targets import reference


def assert_gives_the_definition(s, module, fills):
    programs = {machine: plan(module, machine) for machine in ("generic", TUNED[0])}
    for fill in fills:
        drawn = s.call(fill)
        expected = reference.evaluate(module, drawn.inputs)
        assert_programs_give(programs, drawn, expected, format_module(module))


@pytest.mark.parametrize("family", [scatter, cumulate, argsort])
@pytest.mark.parametrize("seed", seeds(12))
def test_kernels_give_the_bits_of_the_definition(family, seed):
    with Sketch([seed, *family.__name__.encode()]) as s:
        module = s.module(family(s))
    assert_gives_the_definition(s, module, [data.ordinary, data.special] * 2)


def test_threads_keep_the_order_of_updates_to_one_element():
    with Sketch() as s:
        rows = s.tensor(i64, (3000, 1), lambda rng, shape, _: rng.integers(0, 4, shape))
        x, updates = s.tensor(f32, (4, 70)), s.tensor(f32, (3000, 70))
        module = s.module(
            *(ops.scatter(x, updates, [rows], [None, 1], by) for by in (None, ops.SUM))
        )
    assert_gives_the_definition(s, module, [data.ordinary])


@pytest.mark.parametrize("position", [4, -5, 2**62])
def test_a_scatter_outside_its_data_fails_the_run(position):
    with Sketch() as s:
        positions = s.given(np.array([0, position]))
        module = s.module(
            ops.scatter(s.tensor(f32, (4,)), s.tensor(f32, (2,)), [positions], [None])
        )
    with pytest.raises(RunFailed, match=str(position)):
        plan(module).run(s.call().inputs)


def test_a_sort_puts_nan_above_all_and_keeps_zeros_in_order():
    with Sketch() as s:
        x = s.given(np.float32([-np.nan, 0.0, np.inf, -0.0, np.nan, -np.inf, 0.0]))
        module = s.module(ops.argsort(x, 0), ops.argsort(x, 0, descending=True))
    up, down = plan(module).run(s.call().inputs)
    assert (up.tolist(), down.tolist()) == ([5, 1, 3, 6, 2, 0, 4], [0, 4, 2, 1, 3, 6, 5])


def test_a_running_log_sum_neither_overflows_nor_loses_small_prefixes():
    with Sketch() as s:
        x = s.given(np.float32([-np.inf, -np.inf, -1000, -1000, 1000, 999, np.inf, np.inf, np.nan]))
        module = s.module(ops.cumulate(x, ops.LOG_SUM, 0))
    inputs = s.call().inputs
    assert_right(module, inputs, plan(module).run(inputs))


@pytest.mark.parametrize("by", [ops.MIN, ops.MAX])
def test_a_scatter_ranks_negative_zero_below_zero(by):
    with Sketch() as s:
        x, updates = s.given(np.float32([0.0, -0.0])), s.given(np.float32([-0.0, 0.0]))
        module = s.module(ops.scatter(x, updates, [s.given(np.arange(2))], [None], by))
    inputs = s.call().inputs
    for (result,) in (plan(module).run(inputs), reference.evaluate(module, inputs)):
        assert np.signbit(result).tolist() == [by is ops.MIN] * 2


def test_a_scatter_into_a_state_copies_nothing():
    def write(cache, row, position):
        return (ops.scatter(cache, row, [ops.reshape(position, (1,))], [None, 0]),)

    model = Toy(write, floats(FREE, 4), floats(4), COUNT, states={0: 0}).model()
    cache = np.zeros((3, 4), np.float32)
    call(model, cache, np.ones(4, np.float32), -1)
    assert cache.sum(1).tolist() == [0, 0, 4]
    assert all(step.ops != ("copy",) or "4" not in step.result for step in model.explain().steps)
