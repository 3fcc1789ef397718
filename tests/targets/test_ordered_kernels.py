"""Scatters, running totals and sorts give their NumPy definitions' bits, on any threads."""

import numpy as np
import pytest
from support import data
from support.data import SMALL, VECTOR_EDGES
from support.fences import RunFailed
from support.oracles import assert_programs_give, assert_right
from support.programs import TUNED, plan
from support.sketch import Sketch
from support.sweep import seeds
from toy_graphs import COUNT, FREE, Toy, call, floats

from trivet import ops
from trivet.ir import dims, dtypes
from trivet.ir.dtypes import f32, i64
from trivet.ir.printer import format_module
from trivet.targets import reference

MEDIUM = (*SMALL, *VECTOR_EDGES)
NUMBERS = data.in_order(dtypes.NUMBER)
MONOIDS = (ops.SUM, ops.PRODUCT, ops.MAX, ops.MIN)


def scatter(s):
    by = s.pick((None, None, *MONOIDS))
    dtype = s.pick(NUMBERS if by else data.DTYPES)
    shape = [s.size(MEDIUM) for _ in range(s.pick((1, 2, 3)))]
    axes = [axis for axis in range(len(shape)) if s.chance(0.6)]
    for _ in range(s.pick((1, 2))):
        axes.insert(s.pick(range(len(axes) + 1)), None)
    whole = [s.pick(SMALL) if axis is None else shape[axis] + s.pick((0, 2)) for axis in axes]

    def positions(extent):
        repeated = [1 if s.chance(0.3) else size for size in shape]
        return s.tensor(i64, repeated, lambda rng, actual, _: rng.integers(-extent, extent, actual))

    found = [positions(size) for size, axis in zip(whole, axes, strict=True) if axis is None]
    return ops.scatter(s.tensor(dtype, whole), s.tensor(dtype, shape), found, axes, by)


def cumulate(s):
    x = s.tensor(s.pick(NUMBERS), [s.size(MEDIUM) for _ in range(s.pick((1, 2, 3)))])
    return -ops.cumulate(-x, s.pick(MONOIDS), s.pick(range(x.rank)))


def argsort(s):
    shape = [s.size(SMALL), s.size((*MEDIUM, 300))][:: s.pick((1, -1))]
    axis = s.pick((0, 1))
    count = dims.minimum(s.size(SMALL), shape[axis]) if s.chance(0.5) else None
    return ops.argsort(s.tensor(s.pick(data.DTYPES), shape), axis, s.chance(0.5), count) + 1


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
