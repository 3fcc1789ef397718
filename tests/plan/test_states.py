"""A state is the caller's buffer, updated in place wherever the planner proves that safe."""

import numpy as np
import pytest
from toy_graphs import COUNT, FLAG, FREE, TARGETS, Toy, assert_outputs, call, floats, ramp, repeat

import trivet
from trivet import ops

everywhere = pytest.mark.parametrize("target", TARGETS)
CACHE, ROWS = floats(FREE, 4), floats(FREE, 4)


def written(cache, rows, position):
    return ops.update(cache, rows, (ops.bind(position), 0))


def append(cache, rows, position):
    cache = written(cache, rows, position)
    filled = ops.narrow(cache, 0, 0, ops.bind(position) + rows.shape[0])
    return cache, ops.reduce(filled, ops.SUM, [0])


APPEND = Toy(append, CACHE, ROWS, COUNT, states={0: 0})


def copies(model):
    """How many steps copy a matrix."""
    return sum(step.ops == ("copy",) and "," in step.result for step in model.explain().steps)


@everywhere
def test_a_cache_fills_up_over_calls(target):
    model, cache, rows = APPEND.model(target), np.zeros((6, 4), np.float32), ramp(6, 4)
    for start, stop in [(0, 3), (3, 4), (4, 6)]:
        state, total = call(model, cache, rows[start:stop], start)
        assert state is cache
        assert_outputs([cache[:stop], total], rows[:stop], rows[:stop].sum(0))
        assert not cache[stop:].any()
    assert model.compilations == (target != "reference")


def test_a_safe_update_neither_copies_nor_needs_room_for_the_state():
    model = APPEND.model()
    small, large = (model.memory({"cache": (n, 4), "rows": (1, 4)}) for n in (8, 10**6))
    assert copies(model) == 0
    assert small == large
    assert all(step.native for step in model.explain().steps)


@everywhere
@pytest.mark.parametrize("position", [-1, 5, 2**40, 2**63 - 1, -(2**63)])
def test_a_bad_position_leaves_every_state_alone(target, position):
    def both(a, b, rows, first, second):
        return written(a, rows, first), written(b, rows, second)

    model = Toy(both, CACHE, CACHE, ROWS, COUNT, COUNT, states={0: 0, 1: 1}).model(target)
    a, b, rows = ramp(6, 4), ramp(6, 4), -ramp(2, 4)
    with pytest.raises(trivet.InputError, match="Fix: "):
        call(model, a, b, rows, 0, position)
    assert_outputs([a, b], ramp(6, 4), ramp(6, 4))
    call(model, a, b, rows, 0, 4)
    assert_outputs([a[:2], b[4:]], rows, rows)


@everywhere
def test_a_state_is_copied_while_its_old_value_is_still_read(target):
    def change(cache, rows, position):
        new = written(cache, rows, position)
        return new, new - cache, cache

    model, cache = Toy(change, CACHE, ROWS, COUNT, states={0: 0}).model(target), ramp(3, 4)
    new = ramp(3, 4) * np.float32([[1], [0], [1]])
    found = call(model, cache, np.zeros((1, 4), np.float32), 1)
    assert_outputs(found, new, new - ramp(3, 4), ramp(3, 4))
    assert target == "reference" or copies(model) > 0


@everywhere
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda a, b: (b, a), lambda a, b: (b, a)),
        (lambda a, b: (a, a), lambda a, b: (a, a)),
        (lambda a, b: (b + 1, a * 2), lambda a, b: (b + 1, a * 2)),
        (lambda a, b: (ops.transpose(a, (1, 0)), a), lambda a, b: (a.T, a)),
        (lambda a, b: (ops.matmul(a, a), ops.matmul(a, b)), lambda a, b: (a @ a, a @ b)),
        (lambda a, b: (ops.update(b, a, (0, 0)), b), lambda a, b: (a, b)),
        (lambda a, b: (b, ops.update(a, a, (0, 0))), lambda a, b: (b, a)),
        (
            lambda a, b: (ops.update(a, ops.narrow(a, 0, 0, 3), (1, 0)), b),
            lambda a, b: (a[[0, 0, 1, 2]], b),
        ),
    ],
    ids=["swap", "same", "cross", "transpose", "product", "move", "itself", "shift"],
)
def test_states_are_all_read_before_any_is_replaced(target, function, expected):
    model = Toy(function, floats(4, 4), floats(4, 4), states={0: 0, 1: 1}).model(target)
    a, b = ramp(4, 4), -ramp(4, 4)
    call(model, a, b)
    assert_outputs([a, b], *expected(ramp(4, 4), -ramp(4, 4)))


@everywhere
def test_an_input_that_is_no_state_is_never_written(target):
    model = Toy(lambda x, rows, at: [written(x, rows, at)], CACHE, ROWS, COUNT).model(target)
    x = ramp(2, 4)
    assert_outputs([*call(model, x, -x, 0), x], -ramp(2, 4), ramp(2, 4))


@everywhere
def test_a_loop_updates_a_state_in_place(target):
    def fill(cache, row, count):
        return repeat(count, lambda i, cache: [written(cache, row, i)], cache)

    model = Toy(fill, CACHE, floats(1, 4), COUNT, states={0: 0}).model(target)
    cache = np.zeros((5, 4), np.float32)
    call(model, cache, ramp(1, 4), 3)
    assert_outputs([cache], np.float32([[1], [1], [1], [0], [0]]) * ramp(1, 4))
    assert copies(model) == 0


@everywhere
@pytest.mark.parametrize("flag", [False, True])
def test_only_the_branch_taken_updates_a_state(target, flag):
    def maybe(cache, rows, position, flag):
        return ops.cond(flag, lambda: [written(cache, rows, position)], lambda: [cache])

    model, cache = Toy(maybe, CACHE, ROWS, COUNT, FLAG, states={0: 0}).model(target), ramp(2, 4)
    call(model, cache, -ramp(2, 4), 0 if flag else 99, flag)
    assert_outputs([cache], -ramp(2, 4) if flag else ramp(2, 4))


@everywhere
def test_a_state_must_be_a_buffer_of_its_own(target):
    model, cache = APPEND.model(target), ramp(6, 4)
    for unfit in (cache[::2], cache.tolist(), np.frombuffer(cache.tobytes(), np.float32)):
        with pytest.raises(trivet.InputError, match="'cache' is a state"):
            call(model, unfit, ramp(1, 4), 0)
    with pytest.raises(trivet.InputError, match="shares memory with 'rows'"):
        call(model, cache, cache[:1], 0)
