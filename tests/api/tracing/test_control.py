"""`cond`, `while_loop` and `scan` give in a trace what they give as plain Python."""

import numpy as np
import pytest
from support.tracing import assert_same, check, check_derivatives, check_mapped, sample

import trivet


def running(xs, w):
    def turn(carry, x):
        carry["h"] = np.tanh(carry["h"] @ w + x["row"])
        carry["total"] += carry["h"].sum()
        return carry, (carry["h"], None)

    first = {"total": 0, "h": np.zeros(2, xs.dtype)}
    return trivet.scan(turn, first, {"row": xs}), trivet.scan(
        turn, first, {"row": xs}, reverse=True
    )


def newton(a):
    return trivet.while_loop(lambda x: abs(x * x - a) > 1e-12 * a, lambda x: (x + a / x) / 2, 1.0)


def collatz(n):
    def step(state):
        n, count = state
        return trivet.cond(n % 2, lambda n: 3 * n + 1, lambda n: n // 2, n), count + np.int64(1)

    return trivet.while_loop(lambda state: state[0] > 1, step, (n, 0))


def filled(x):
    def step(state):
        n, table = state
        table[n] = table[n - 1] * x + 1
        return n + 1, table

    return trivet.while_loop(lambda state: state[0] < 4, step, (1, np.ones(4)))[1]


def repeated(x, count):
    return trivet.scan(lambda y, _: (np.sin(y) * x, y), x, length=count)


def positives(rows):
    return trivet.scan(lambda total, row: (total + np.log(row[row > 0]).sum(), None), 0.0, rows)[0]


def kept(x):
    chosen = x[x > 0]
    return trivet.scan(lambda y, element: (y * element + chosen, None), chosen, chosen)[0].sum()


def guarded(x, n):
    return trivet.cond(n < 3, lambda: x[n] * x, lambda: -x)


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (running, [sample((4, 2), np.float32), sample((2, 2), np.float32)]),
        (running, [sample((4, 2), complex), sample((2, 2))]),
        (newton, [np.float64(7)]),
        (collatz, [np.int64(27)]),
        (filled, [np.float64(3)]),
        (repeated, [sample((2,)), np.int32(3)]),
        (positives, [sample((4, 3))]),
        (kept, [sample((6,))]),
        (guarded, [sample((3,)), np.int64(7)]),
    ],
)
def test_traced_control_is_what_python_does(function, args):
    check(function, *args, ulps=200)


@pytest.mark.parametrize(
    ("function", "shape"), [(newton, ()), (filled, ()), (positives, (4, 3)), (kept, (6,))]
)
def test_it_is_differentiated_and_mapped(function, shape):
    cases = sample((3, *shape), low=-1 if shape else 2)
    check_derivatives(function, np.asarray(cases[0]), tolerance=1e-5)
    check_mapped(trivet.value_and_grad(lambda x: function(x).sum()), cases, ulps=100)


def test_a_mapped_branch_does_not_fail_for_the_cases_that_skip_it():
    check_mapped(guarded, sample((3, 3)), np.array([0, 7, 2]))
    check_mapped(collatz, np.array([1, 27, 6]))


def test_one_compile_serves_any_number_of_turns():
    function = trivet.jit(trivet.grad(lambda x, count: repeated(x, count)[1].sum()))
    x = sample((2,))
    for count in (3, 1):
        expected = trivet.grad(
            trivet.jit(lambda x, n=count: repeated(x, n)[1].sum(), target="reference")
        )
        assert_same(function(x, count), expected(x), 100)
    assert function(x, 0).tolist() == [0, 0]
    assert function.compilations == 1


@pytest.mark.parametrize("free", [{}, {0: 0}])
def test_no_turns_and_no_cases_give_empty_results(free):
    xs, w = np.zeros((0, 2)), sample((2, 2))
    (last, (made, _)), _ = trivet.jit(running, target="reference", free_axes=free)(xs, w)
    assert (last["total"], made.shape) == (0, (0, 2))
    roots = trivet.jit(trivet.vmap(trivet.grad(newton)), target="reference", free_axes=free)
    assert roots(np.zeros(0)).shape == (0,)


def test_a_gradient_keeps_the_rows_that_a_loop_reads_and_not_each_whole_table():
    def total(table):
        def turn(table, n):
            table[n] = np.sin(table[n - 1])
            return table, None

        return trivet.scan(turn, table, np.arange(len(table)))[0].sum()

    check_derivatives(total, sample((3, 2)))
    table = np.zeros((500, 16))
    assert trivet.jit(trivet.grad(total)).explain(table).memory.total < 20 * table.nbytes


def test_branches_promote_and_may_differ_in_size():
    def either(flag, x):
        return trivet.cond(flag, lambda: {"a": 0, "b": x[:1]}, lambda: {"b": x * 1j, "a": x[0]})

    function, x = trivet.jit(either, target="reference"), np.array([1, 2], np.float32)
    assert_same(function(True, x), [np.float32(0), np.complex64([1])])
    assert_same(function(False, x), [np.float32(1), np.complex64([1j, 2j])])


def test_a_state_whose_size_comes_from_data_is_checked_as_it_runs():
    function = trivet.jit(lambda x: trivet.scan(lambda y, _: (y[y > 0] - 1, None), x, length=2)[0])
    assert function(np.array([2.0, 3])).tolist() == [0, 1]
    with pytest.raises(trivet.InputError, match="next state"):
        function(np.array([1.0, 3]))
