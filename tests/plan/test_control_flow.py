"""Loops and branches, which the native step loop carries out."""

import numpy as np
import pytest
from toy_graphs import COUNT, FLAG, FREE, TARGETS, Toy, assert_outputs, call, floats, ramp, repeat

import trivet
from trivet import ops
from trivet.ir import dtypes
from trivet.ir.builder import current

pytestmark = pytest.mark.parametrize("target", TARGETS)


def doubling(x, count):
    return repeat(count, lambda i, y: [ops.concat([y, y + 1], 0)], x)


def test_the_state_of_a_loop_grows(target):
    model = Toy(doubling, floats(FREE), COUNT).model(target)
    for length, count in [(1, 0), (2, 1), (3, 12), (1, 3), (5, -1)]:
        expected = ramp(length)
        for _ in range(count):
            expected = np.concatenate([expected, expected + 1])
        assert_outputs(call(model, ramp(length), count), expected)
    assert model.compilations == (target != "reference")
    assert all(step.native == (target != "reference") for step in model.explain().steps)


def test_growth_stops_at_the_memory_limit(target):
    model = Toy(doubling, floats(FREE), COUNT).model(target, memory_limit=1 << 20)
    with pytest.raises(trivet.ResourceError, match="memory_limit"):
        call(model, ramp(1), 100)
    assert_outputs(call(model, ramp(1), 1), ramp(2))


def test_a_state_grows_from_nothing_by_captured_values(target):
    def powers(x, w, count):
        def step(i, rows, row):
            return ops.concat([rows, row], 0), ops.matmul(row, w) + x

        return repeat(count, step, ops.full((0, 2), 0, dtypes.f32), x)

    model = Toy(powers, floats(1, 2), floats(2, 2), COUNT).model(target)
    x, w, rows = ramp(1, 2), ramp(2, 2), [ramp(1, 2)]
    for count in range(5):
        assert_outputs(call(model, x, w, count), np.concatenate(rows)[:-1], rows[-1])
        rows.append(rows[-1] @ w + x)


def test_loops_nest(target):
    def triangle(count):
        def outer(i, found):
            return repeat(
                i, lambda j, y: [ops.concat([y, ops.reshape(i * 10 + j, (1,))], 0)], found
            )

        return repeat(count, outer, ops.full((0,), 0, dtypes.i64))

    model = Toy(triangle, COUNT).model(target)
    for count in (0, 1, 2, 6):
        expected = [i * 10 + j for i in range(count) for j in range(i)]
        assert_outputs(call(model, count), np.array(expected, np.int64))


def test_states_change_places_each_round(target):
    def rotate(a, b, c, count):
        return repeat(count, lambda i, a, b, c: [b, c, a], a, b, c)

    for shapes in ([(3,)] * 3, [(1,), (2,), (3,)]):
        model = Toy(rotate, *(floats(*shape) for shape in shapes), COUNT).model(target)
        inputs = [ramp(*shape) * 10**i for i, shape in enumerate(shapes)]
        for count in range(4):
            assert_outputs(call(model, *inputs, count), *(inputs * 2)[count : count + 3])


def test_a_loop_that_updates_a_value_can_still_read_the_first_one(target):
    def shift(x, count):
        first = x * 2

        def step(i, y):
            return [ops.update(y, ops.narrow(first, 0, ops.bind(i), 1), (ops.bind(i + 1),))]

        return repeat(count, step, first)

    model = Toy(shift, floats(4), COUNT).model(target)
    assert_outputs(call(model, ramp(4), 3), np.float32([2, 2, 4, 6]))


def test_branches_give_different_sizes(target):
    def either(x, flag):
        (y,) = ops.cond(flag, lambda: [ops.concat([x, x], 0)], lambda: [ops.narrow(x, 0, 0, 1)])
        return y + 1, ops.reduce(y, ops.SUM, [0])

    model = Toy(either, floats(FREE), FLAG).model(target)
    for flag in (True, False, True):
        y = np.tile(ramp(3), 2) if flag else ramp(1)
        assert_outputs(call(model, ramp(3), flag), y + 1, np.asarray(y.sum()))
    assert model.compilations == (target != "reference")


def test_a_size_is_known_where_only_the_shape_of_a_result_is_used(target):
    def length(x, count):
        return [current().dims(doubling(x, count)[0].shape)]

    assert_outputs(call(Toy(length, floats(3), COUNT).model(target), ramp(3), 2), np.array([12]))


@pytest.mark.parametrize("length", [3, 0])
def test_a_branch_that_is_not_taken_asks_nothing_of_the_shapes(target, length):
    def maybe(a, b, flag):
        return ops.cond(flag, lambda: [a + b], lambda: [a])

    model = Toy(maybe, floats(FREE), floats(FREE), FLAG).model(target)
    assert_outputs(call(model, ramp(2), ramp(length), False), ramp(2))
    with pytest.raises(trivet.InputError):
        call(model, ramp(2), ramp(length), True)
    assert_outputs(call(model, ramp(2), ramp(2), True), ramp(2) * 2)


def test_a_branch_that_the_shapes_rule_out_need_not_be_valid(target):
    def first(x):
        filled = ops.less(0, current().dims(x.shape[0]))
        return ops.cond(filled, lambda: [ops.narrow(x, 0, 0, 1)], lambda: [x])

    model = Toy(first, floats(FREE)).model(target)
    for length in (3, 0):
        assert_outputs(call(model, ramp(length)), ramp(length)[:1])


def test_a_bad_index_in_a_loop_names_its_input(target):
    def look_up(table, ids, count):
        return repeat(count, lambda i, y: [y + ops.take(table, ids, 0)], table)

    model = Toy(look_up, floats(2), (dtypes.i64, (2,)), COUNT).model(target)
    assert_outputs(call(model, ramp(2), [0, 7], 0), ramp(2))
    with pytest.raises(trivet.InputError, match="index 7 from input 'ids'"):
        call(model, ramp(2), [0, 7], 1)


def test_branches_must_agree_in_rank(target):
    def uneven(x, flag):
        return ops.cond(flag, lambda: [x], lambda: [ops.reshape(x, (1, 2))])

    with pytest.raises(trivet.ModelError, match="agree in types and ranks"):
        Toy(uneven, floats(2), FLAG).model(target)
