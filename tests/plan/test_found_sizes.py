"""Sizes that depend on data are found, and given memory, in the middle of a run."""

import numpy as np
import pytest
from toy_graphs import COUNT, FREE, TARGETS, Toy, assert_outputs, call, floats, ramp

import trivet
from trivet import ops
from trivet.ir import dtypes

pytestmark = pytest.mark.parametrize("target", TARGETS)


def positive(x):
    return ops.take(x, ops.true_positions(ops.less(0, x)), 0)


def test_a_found_size_feeds_further_ops(target):
    def summary(x):
        kept = positive(x)
        column, row = ops.reshape(kept, (*kept.shape, 1)), ops.reshape(kept, (1, *kept.shape))
        square = ops.matmul(column, row)
        return kept, square, ops.reduce(square, ops.SUM, [0, 1]), positive(kept - 2)

    model, random = Toy(summary, floats(FREE)).model(target), np.random.default_rng(0)
    for x in ([3, -1, 2], [-1, -2], [5], random.integers(-4, 5, 300), [1, 1], []):
        x = np.float32(x)
        kept = x[x > 0]
        square = np.outer(kept, kept)
        assert_outputs(call(model, x), kept, square, np.asarray(square.sum()), kept[kept > 2] - 2)
        assert model.compilations <= 1 + (x.size == 0)
    assert not model.memory({"x": (4,)}).exact
    assert all(step.native == (target != "reference") for step in model.explain().steps)


def test_two_found_sizes_that_meet_must_agree(target):
    model = Toy(lambda a, b: [positive(a) + positive(b)], floats(FREE), floats(FREE)).model(target)
    with pytest.raises(trivet.InputError, match="Fix: "):
        call(model, ramp(3), ramp(2))
    assert_outputs(call(model, np.float32([1, 0, 2]), ramp(2)), np.float32([2, 4]))


def test_a_size_is_held_to_its_bounds(target):
    toy = Toy(lambda x, n: [ops.iota(ops.bind(n, 1, x.shape[0]))], floats(FREE), COUNT)
    model = toy.model(target)
    for count in (0, 4):
        with pytest.raises(trivet.InputError):
            call(model, ramp(3), count)
    assert_outputs(call(model, ramp(3), 3), np.arange(3))


def test_memory_grows_as_far_as_the_limit(target):
    model = Toy(lambda n: [ops.iota(ops.bind(n))], COUNT).model(target, memory_limit=1 << 20)
    for count in (1, 1000, 50_000, 7):
        assert_outputs(call(model, count), np.arange(count))
        with pytest.raises(trivet.ResourceError, match="memory_limit=1,048,576"):
            call(model, 200_000)


@pytest.mark.parametrize("limit", [None, 1 << 20])
def test_huge_sizes_do_not_wrap_around(target, limit):
    def cube(n):
        return [ops.full((ops.bind(n),) * 3, 1, dtypes.f32)]

    model = Toy(cube, COUNT).model(target, limit)
    for count in (2**19, 2**21, 2**22, 2**32, 2**48):
        with pytest.raises(trivet.ResourceError, match="Fix: "):
            call(model, count)
    assert_outputs(call(model, 2), np.ones((2, 2, 2), np.float32))
