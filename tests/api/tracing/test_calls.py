"""What a compiled function takes and gives, and when it compiles again."""

import collections
import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from support.tracing import assert_same, sample

import trivet

reference = partial(trivet.jit, target="reference")
Pair = collections.namedtuple("Pair", "left right")


@dataclass(frozen=True)
class Layer:
    weights: np.ndarray
    activation: object = np.tanh

    @reference
    def apply(self, x):
        return self.activation(self.weights * x)


@dataclass
class Scaled:
    size: float

    def __post_init__(self):
        self.inverse = 1 / self.size


@reference
def square(x):
    return x * x


def cube(x):
    return x * x * x


def test_nests_keep_their_types():
    counts = collections.defaultdict(list, b=np.ones(1), a=None)
    nest = [Pair(np.ones(2), (3.0, "text")), collections.OrderedDict(z=1, a=2j), counts]
    found = reference(lambda nest: nest)(nest)
    assert list(map(type, found)) == list(map(type, nest))
    assert (found[0].right, found[1], found[2]["missing"]) == ((3.0, "text"), nest[1], [])
    assert found[0].left is not nest[0].left


def test_a_gradient_is_nested_as_its_argument():
    layer = Layer(np.array([0.0, 0.0]))
    found = trivet.grad(reference(lambda layer, x: layer.apply(x).sum()), (0, -1))(layer, 3.0)
    assert (found[0].weights.tolist(), found[0].activation, found[1]) == ([3, 3], np.tanh, 0)
    assert Layer(np.array([-1.0]), np.abs).apply(2).tolist() == [2]


def test_a_dataclass_brings_the_attributes_that_are_not_fields():
    function = reference(lambda scaled: scaled.inverse)
    assert [function(Scaled(size)) for size in (2.0, 4.0)] == [0.5, 0.25]


def test_a_function_may_take_and_give_nothing():
    assert trivet.jit(lambda: None)() is None


def test_python_numbers_are_weak_and_compile_nothing_new():
    function, x = trivet.jit(lambda x, a: x * a), np.ones(2, np.float32)
    assert_same([function(x, 2.0), function(x, 3.0)], [x * 2, x * 3])
    assert function.compilations == 1


def test_arrays_of_any_layout_and_byte_order_are_read():
    x = sample((4, 6))
    unaligned = np.frombuffer(b"\0" + x.tobytes(), offset=1).reshape(4, 6)
    function = trivet.jit(cube)
    for given in (x, np.asfortranarray(x), x[::-1], x.astype(">f8"), unaligned):
        assert_same(function(given), cube(given), 0)
    assert function.compilations == 1


def test_static_arguments_are_told_apart_by_type_and_contents():
    function = reference(lambda x, how: x * how[0] if how[0] else x / how[0], static_argnames="how")
    x, how = np.int8([1]), [2]
    with np.errstate(divide="ignore"):
        assert_same([function(x, how), function(x, how=[2.0])], [x * 2, x * 2.0])
        assert [function(x, [zero])[0] for zero in (0.0, -0.0)] == [np.inf, -np.inf]
    how[0] = 3
    assert function(x, how) == 3


def test_transforms_keep_static_arguments():
    power = reference(lambda x, n: np.prod(np.stack([x] * n)), static_argnums=1)
    assert trivet.grad(power)(2.0, 3) == trivet.grad(power)(2.0, n=3) == 12
    assert trivet.jvp(power, (2.0, 3), (1.0, None)) == (8, 12)
    assert trivet.vjp(power, 2.0, 3)[1](1.0) == (12, None)
    assert reference(lambda x: trivet.vjp(power, x, 3)[1](x))(2.0) == (24, None)
    assert trivet.vmap(trivet.grad(power), (0, None))(np.ones(2), 3).tolist() == [3, 3]


def test_free_axes_compile_again_only_for_a_call_that_fails_a_guard():
    def loss(x, y):
        return (x * x * y).sum()

    function = trivet.jit(trivet.grad(loss, (0, 1)), free_axes={"x": 0, "y": 0})
    for sizes, compilations in [((3, 3), 1), ((5, 5), 1), ((1, 1), 1), ((4, 1), 2), ((0, 0), 3)]:
        x, y = (sample((size,), seed=n) for n, size in enumerate(sizes))
        by_y = x * x if len(y) == len(x) else (x * x).sum(keepdims=True)
        assert_same(function(x, y), [2 * x * y, by_y])
        assert function.compilations == compilations
    with pytest.raises(trivet.InputError):
        function(np.ones(2), np.ones(3))


@pytest.mark.parametrize("masked", [lambda x, last: last, lambda x, last: x])
def test_a_function_may_contradict_the_usual_size_of_a_free_axis(masked):
    def function(x):
        last = x[-4:]
        return last.sum() + masked(x, last)[np.array([True, False, True])]

    free, x = reference(function, free_axes={0: 0}), sample((3,))
    assert_same(free(x), function(x))
    with pytest.raises(trivet.InputError):
        free(sample((5,)))
    with pytest.raises(trivet.InputError):
        trivet.trace(function, trivet.TensorSpec("x", x.dtype, ("n",)))


@pytest.mark.parametrize("first", [0, 1, 2])
def test_an_unusual_first_call_does_not_bind_the_later_ones(first):
    free = reference(lambda x, y: x[-4:] + y[:4], free_axes={0: 0, 1: 0})
    for sizes in [(first, 1), (6, 5), (3, 3), (1, 7), (0, 0)]:
        x, y = (sample((size,)) for size in sizes)
        assert_same(free(x, y), x[-4:] + y[:4])


def test_assignments_reach_the_caller_but_not_through_a_transform():
    @reference
    def step(x, state):
        state["sum"] += x
        x[0] = 0
        return (x * state["sum"]).sum()

    x, state = np.array([1.0, 2]), {"sum": np.ones(2)}
    assert trivet.grad(step)(x, state).tolist() == [0, 5]
    assert trivet.vmap(step, (0, None))(x[None], state).tolist() == [6]
    assert (x.tolist(), state["sum"].tolist()) == ([1, 2], [1, 1])
    assert step(x, state) == 6
    assert (x.tolist(), state["sum"].tolist()) == ([0, 2], [2, 3])


def test_a_plain_local_array_can_be_added_to():
    def function(x):
        total = np.zeros(2)
        for _ in range(3):
            total += x
        return total

    assert reference(function)(np.array([1.0, 2])).tolist() == [3, 6]


def test_a_plain_array_that_other_code_sees_is_refused_and_kept():
    holder, table, total = SimpleNamespace(w=np.ones(2)), {"w": np.ones(2)}, np.ones(2)

    def attribute(x):
        holder.w -= x

    def item(x):
        table["w"] -= x

    def enclosed(x):
        nonlocal total
        total -= x

    def subtract(array, x):
        array -= x

    def passed(x):
        array = np.ones(2)
        subtract(array, x)
        return array

    for function in (attribute, item, enclosed, passed):
        with pytest.raises(trivet.TraceError, match="as an argument"):
            reference(function)(np.ones(2))
    assert holder.w.tolist() == table["w"].tolist() == total.tolist() == [1, 1]


def test_a_transform_of_a_plain_function_sees_its_surroundings_and_compiles_once():
    world = {"data": np.array([1.0, 2]), "rate": 0.5}
    gradient = trivet.grad(lambda x: (x * x * world["data"]).sum() * world["rate"])
    assert gradient(np.ones(2)).tolist() == [1, 2]
    world["data"][0] = 3
    assert gradient(np.ones(2)).tolist() == [3, 2]
    assert gradient.compilations == 1
    for rate in (1.5, 2.5, np.float64(3.5), 4.5):
        world["rate"] = rate
        assert gradient(np.ones(2)).tolist() == [6 * rate, 4 * rate]
    assert gradient.compilations == 2


def test_numbers_that_change_inside_branches_and_loops_are_seen_too():
    def loss(x):
        def turn(y, _):
            return trivet.cond(y > 0, lambda: y * rate - 3, lambda: y * (rate + 10)), None

        return trivet.scan(turn, x, length=2)[0]

    gradient = trivet.grad(loss)
    for rate in (0.25, 0.5, 0.75):
        assert gradient(1.0) == rate * (rate + 10)
    assert gradient.compilations == 2
    assert gradient.explain(1.0).steps


def test_a_pullback_keeps_the_point_and_the_surroundings_that_it_was_made_for():
    x, data = np.array([1.0, 2]), np.array([3.0, 4])
    _, pullback = trivet.vjp(lambda x: x * x * data, x)
    x[:] = data[:] = 0
    assert pullback(np.ones(2))[0].tolist() == [6, 16]


def test_jit_keeps_the_surroundings_of_its_first_call():
    data = np.ones(2)
    function = reference(lambda x: x + data)
    function(1.0)
    data[:] = 5
    assert function(1.0).tolist() == [2, 2]


def test_vmap_takes_nested_axes_and_keywords():
    def combine(pair, *, shift):
        return {"sum": pair.left + pair.right + shift, "same": pair.right}

    left, right, shift = sample((2, 3)), sample((2,)), sample((3,))
    mapped = trivet.vmap(reference(combine), [Pair(-1, None)], {"sum": 1, "same": 0})
    found = mapped(Pair(left, right), shift=shift)
    assert_same(found, [left + right[:, None] + shift, np.stack([right] * 3)])


def test_vmap_can_leave_whole_a_result_that_no_case_changes():
    mapped = trivet.vmap(reference(lambda x, w: (x * w, w * 2)), (0, None), (0, None))
    assert_same(mapped(np.ones((3, 2)), np.ones(2)), [np.ones((3, 2)), np.full(2, 2.0)])


def test_threads_share_one_compile():
    function = trivet.jit(trivet.grad(lambda x: cube(x).sum()))
    inputs = [np.full(3, float(n)) for n in range(32)]
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(function, inputs)), [3 * x * x for x in inputs])
    assert function.compilations == 1


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda f: pickle.loads(pickle.dumps(f))])
def test_functions_are_pickled_and_copied(clone):
    assert clone(square) is square
    assert clone(trivet.vmap(trivet.grad(reference(cube))))(np.array([2.0])) == 12
    assert clone(trivet.grad(square))(2.0) == 4
    assert clone(Layer(np.zeros(1)).apply)(1.0) == 0
