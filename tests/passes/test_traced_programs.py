"""What the passes and the plan do for the graphs that loops and derivatives give."""

import numpy as np
import pytest

import trivet

RANDOM = np.random.default_rng(0)
MATRIX, VECTOR = RANDOM.standard_normal((2, 24, 24)), RANDOM.standard_normal(24)


def planned(function, *args):
    """The steps, once the compiled result is known to be NumPy's."""
    compiled = trivet.jit(function)
    np.testing.assert_allclose(compiled(*args), function(*args), rtol=1e-12, atol=1e-12)
    return compiled.explain(*args).steps


def in_loops(steps):
    return [step.ops for step in steps if step.within and step.result.startswith("f64")]


def test_differences_of_all_pairs_are_never_stored():
    def moments(x):
        apart = x[:, None] - x
        return np.stack([(apart * apart).sum(1), abs(apart).sum(0)])

    assert not [step for step in planned(moments, VECTOR) if "24, 24" in step.result]


def test_a_costly_function_is_not_repeated():
    def moments(x):
        near = np.exp(x[:, None] - x)
        return np.stack([(near * near).sum(1), near.sum(0)])

    assert sum(step.ops.count("exp") for step in planned(moments, VECTOR)) == 1


def test_a_matrix_times_a_vector_has_the_bits_of_a_column():
    left, right = MATRIX
    whole = trivet.jit(np.matmul)(left, right)
    assert trivet.jit(np.matmul)(left, right[:, 3]).tobytes() == whole[:, 3].tobytes()
    assert planned(np.matmul, left, right[:, 3])[0].provider.endswith(".tiles")


@pytest.mark.parametrize("length", [1, 2, 5])
def test_a_state_that_is_read_while_its_next_is_written_is_not_copied(length):
    def powers(matrix, x):
        def turn(pair, _):
            return (np.tanh(pair[0] @ matrix), pair[1][::-1] + pair[0]), None

        (first, second), _ = trivet.scan(turn, (x, x), length=length)
        return np.cos(np.sin(x) @ matrix) @ matrix + first * second

    assert ("copy",) not in in_loops(planned(powers, MATRIX[0], VECTOR))


def test_alternating_states_in_nested_loops():
    def nested(x):
        def outer(y, _):
            return trivet.scan(lambda z, _: (z[::-1] * 0.5 + x, None), y, length=3)[0][::-1], y

        last, all_of_them = trivet.scan(outer, x, length=3)
        return all_of_them + last

    planned(nested, VECTOR)


def test_what_no_turn_changes_is_worked_out_before_the_loop():
    def decay(matrix, x):
        return trivet.scan(lambda y, _: (np.exp(matrix / 9) @ y / 24, None), x, length=4)[0]

    inside = [op for ops in in_loops(planned(decay, MATRIX[0], VECTOR)) for op in ops]
    assert "dot" in inside
    assert not {"exp", "transpose"} & set(inside)


def test_a_huge_table_is_not_stored_for_a_loop_that_only_sums_over_it():
    def smoothed(x):
        def turn(y, _):
            return (np.exp(-abs(x[:, None] - x)) * y).mean(1), None

        return trivet.scan(turn, x, length=3)[0]

    planned(smoothed, VECTOR)
    x = np.zeros(30_000)
    assert trivet.jit(smoothed).explain(x).memory.scratch < 10 * x.nbytes


def test_an_index_that_could_fail_stays_in_a_loop_that_makes_no_turn():
    def never(x, index):
        return trivet.while_loop(lambda y: y.sum() > 1e9, lambda y: y + np.exp(x[index]), x)

    planned(never, VECTOR, np.full(24, 99))


def test_a_history_that_no_derivative_reads_is_not_kept():
    def walk(x):
        return trivet.scan(lambda y, _: (y[::-1] * 0.5, None), x, length=1000)[0].sum()

    plan = trivet.grad(trivet.jit(walk)).explain(VECTOR)
    assert plan.memory.scratch < 1000 * VECTOR.nbytes / 10


def test_a_complex_chain_is_one_kernel():
    z = np.resize(MATRIX[0] + 1j * MATRIX[1], 2000)
    assert len(planned(lambda z: z / (z + 1) * np.exp(z), z)) == 1


def summed_in_order(column):
    """As docs/numerics.md says, in NumPy's one-by-one sums."""
    blocks = np.pad(column, (0, -len(column) % 4096)).reshape(-1, 256, 16)
    lanes = blocks.cumsum(1)[:, -1].cumsum(0)[-1]
    for half in (8, 4, 2, 1):
        lanes = lanes[:half] + lanes[half:]
    return lanes[0]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("shape", "axis", "op"),
    [((70001, 1), 0, "reduce_window"), ((2, 65536), 1, "reduce_window"), ((4133, 3), 0, "reduce")],
)
def test_long_and_narrow_sums_keep_their_order(shape, axis, op, threads):
    x = RANDOM.standard_normal(shape).astype(np.float32)
    compiled = trivet.jit(lambda x: (x * x * x).sum(axis), threads=threads)
    wanted = np.apply_along_axis(summed_in_order, axis, x * x * x)
    assert compiled(x).tobytes() == wanted.tobytes()
    assert op in compiled.explain(x).steps[0].ops


def test_the_gradient_of_a_loop_that_fills_a_table_copies_no_table():
    def filled(table):
        def turn(table, i):
            table[i] += np.tanh(table[i - 1])
            return table, None

        return trivet.scan(turn, table, np.arange(1, 24))[0].sum()

    gradient, (table, direction) = trivet.grad(trivet.jit(filled)), MATRIX
    change = (filled(table + 1e-6 * direction) - filled(table - 1e-6 * direction)) / 2e-6
    np.testing.assert_allclose((gradient(table) * direction).sum(), change, rtol=1e-6)
    assert ("copy",) not in in_loops(
        x for x in gradient.explain(table).steps if "24, 24" in x.result
    )
