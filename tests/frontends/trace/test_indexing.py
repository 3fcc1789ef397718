"""Random keys, and random programs of views and assignments, against NumPy."""

import contextlib
import operator
import os
import random

import numpy as np
import pytest
from support.tracing import assert_same, by_numpy, check, check_derivatives, sample

import trivet

SEEDS = range(int(os.environ.get("TRIVET_FUZZ", "100")))


class Traced:
    """Stands in a key for one of the function's arguments."""

    def __init__(self, number, offset=None):
        self.number, self.offset = number, offset


class Keys:
    def __init__(self, seed):
        self.random, self.arguments = random.Random(seed), []

    def maybe_traced(self, item):
        if self.random.random() < 0.6:
            return item.tolist() if np.ndim(item) and item.size and self.flip() else item
        self.arguments.append(item)
        return Traced(len(self.arguments) - 1)

    def flip(self):
        return self.random.random() < 0.5

    def elements(self, shape, choices):
        return np.array(self.random.choices(choices, k=int(np.prod(shape)))).reshape(shape)

    def slice(self, size):
        if size > 1 and self.random.random() < 0.15:
            length = self.random.randint(1, size)
            self.arguments.append(self.random.randint(0, size - length))
            number = len(self.arguments) - 1
            return slice(Traced(number), Traced(number, length), self.random.choice([None, 2]))
        start, stop = (
            None if self.flip() else self.maybe_traced(self.random.randint(-size - 1, size + 1))
            for _ in range(2)
        )
        return slice(start, stop, self.random.choice([None, None, 1, 2, 3, -1, -2]))

    def key(self, shape, basic=False):
        items, left, count = [], list(shape), self.random.randint(0, 3)
        kinds = ["slice"] * 4 + ["int", "int", "new", "ellipsis"]
        kinds += [] if basic else ["array"] * 4 + ["mask", "mask", "flag"]
        while left and (self.random.random() < 0.85 or any(item is ... for item in items)):
            kind = self.random.choice(kinds)
            if kind == "new":
                items.append(None)
            elif kind == "flag":
                items.append(self.maybe_traced(self.random.random() < 0.8))
            elif kind == "ellipsis" and not any(item is ... for item in items):
                items.append(...)
                left = left[self.random.randint(0, len(left)) :]
            elif kind == "mask":
                rank = self.random.randint(1, min(len(left), 2))
                items.append(self.maybe_traced(self.elements(left[:rank], [0, 1]).astype(bool)))
                left = left[rank:]
            else:
                items.append(self.one_axis(kind, left.pop(0), count))
        return items[0] if len(items) == 1 and self.flip() else tuple(items)

    def one_axis(self, kind, size, count):
        if kind == "int" and size:
            return self.maybe_traced(self.random.randrange(-size, size))
        if kind == "array" and size:
            shape = self.random.choice([(count,), (count,), (1,), (2, 1), (2, count)])
            dtype = self.random.choice(["i8", "i4", "i1"])
            return self.maybe_traced(self.elements(shape, range(-size, size)).astype(dtype))
        return self.slice(size)


def filled(key, arguments):
    if isinstance(key, tuple):
        return tuple(filled(item, arguments) for item in key)
    if isinstance(key, slice):
        return slice(*filled((key.start, key.stop, key.step), arguments))
    if isinstance(key, Traced):
        given = arguments[key.number]
        return given if key.offset is None else given + key.offset
    return key


def start(seed, least=0):
    keys = Keys(seed)
    sizes = [0, 1, 2, 3, 3, 4, 4, 5, 6][least:]
    shape = tuple(keys.random.choices(sizes, k=keys.random.randint(1, 4)))
    return keys, sample(shape, keys.random.choice([float, float, complex]), seed)


def compare(function, x, keys, target="reference"):
    """A third of the programs have free axes."""
    free = {0: range(x.ndim)} if keys.random.random() < 1 / 3 else None
    compiled = trivet.jit(function, free_axes=free, target=target)
    try:
        expected = by_numpy(function, x, *keys.arguments)
    except IndexError:
        with contextlib.suppress(trivet.Error):  # what picks nothing may be left unchecked
            assert by_numpy(compiled, x, *keys.arguments)[0].size == 0
        return
    assert_same(by_numpy(compiled, x, *keys.arguments), expected)


def getting_and_setting(key):
    def function(x, *arguments):
        index = filled(key, arguments)
        taken, once, each, added, joined = x[index], x.copy(), x.copy(), x.copy(), x.copy()
        once[index] = 7
        each[index] = np.arange(np.size(taken), like=x).reshape(np.shape(taken)) * x.real.max(
            initial=1
        )
        added[index] += 1
        np.add.at(joined, index, taken)
        return taken, once, each, added, joined

    return function


@pytest.mark.parametrize("seed", SEEDS)
def test_a_key_gets_and_sets_what_numpys_does(seed):
    keys, x = start(seed)
    function = getting_and_setting(keys.key(x.shape))
    compare(function, x, keys, "reference" if seed % 40 else "cpu")


@pytest.mark.parametrize("seed", SEEDS[::5])
def test_keys_have_derivatives(seed):
    keys, x = start(seed, least=1)
    function = getting_and_setting(keys.key(x.shape))
    try:
        function(x, *keys.arguments)
    except (IndexError, ValueError):
        return

    def of_x(x):
        return function(x, *(np.asarray(item, like=x) for item in keys.arguments))

    check_derivatives(of_x, x, order=1)


def step(keys, arrays):
    """Makes one more array from one of `arrays`, or assigns to it."""
    n = keys.random.randrange(len(arrays))
    x, kind = arrays[n], keys.random.random()
    if kind < 0.35:
        key, number = keys.key(x.shape, basic=keys.flip()), keys.random.randint(1, 9)
        change = keys.random.choice(
            [
                lambda y, index: y.__setitem__(index, number),
                lambda y, index: y.__setitem__(index, operator.iadd(y[index], number)),
                lambda y, index: y.__imul__(number),
                lambda y, index: np.subtract(np.flip(y), number, out=y),
                lambda y, index: np.add.at(y, index, number),
            ]
        )
        return lambda arrays, given: change(arrays[n], filled(key, given))
    if kind < 0.6:
        key = keys.key(x.shape, basic=keys.random.random() < 0.8)
        return lambda arrays, given: arrays.append(arrays[n][filled(key, given)])
    order = keys.random.sample(range(x.ndim), x.ndim)
    make = keys.random.choice(
        [
            lambda y: y.transpose(order),
            lambda y: y.T,
            lambda y: y.reshape(-1),
            lambda y: y.reshape(-1, order="F"),
            lambda y: y.reshape([y.shape[axis] for axis in order]),
            lambda y: y.ravel(),
            lambda y: y.copy(),
            lambda y: y * 2,
            lambda y: y.real,
            lambda y: np.copy(y),
            lambda y: np.ascontiguousarray(y, like=y),
            lambda y: np.expand_dims(y, -1),
        ]
    )
    return lambda arrays, given: arrays.append(make(arrays[n]))


@pytest.mark.parametrize("seed", SEEDS)
def test_views_share_memory_as_in_numpy(seed):
    keys, x = start(seed, least=1)
    steps, arrays = [], [x.copy()]
    while len(steps) < 8:
        made, trial = step(keys, arrays), list(arrays)
        try:
            made(trial, keys.arguments)
        except (IndexError, ValueError):
            continue
        if trial[-1].ndim:
            steps.append(made)
            arrays = trial

    def function(x, *arguments):
        arrays = [x]
        for made in steps:
            made(arrays, arguments)
        return arrays

    try:
        compare(function, x, keys, "reference" if seed % 40 else "cpu")
    except trivet.TraceError as error:
        assert "depends on strides" in str(error)


def test_a_reshape_that_numpy_copies_can_be_changed_alone():
    def function(x):
        merged, unknown = x.T.reshape(-1), (x.T * 2).reshape(-1)
        merged += 1
        unknown += 1
        gram = x.T @ x
        gram.ravel()[::5] += 1
        gram.T.flat[1::5] = 0
        return x, merged, unknown, gram

    check(function, sample((3, 4)))


@pytest.mark.parametrize("changed", [0, 1])
def test_sharing_that_depends_on_unknown_strides_is_refused(changed):
    def function(x):
        arrays = [y := x.T * 2, y.reshape(-1)]
        arrays[changed] += 1
        return arrays[1 - changed]

    with pytest.raises(trivet.TraceError, match=r"call \.copy\(\)"):
        trivet.jit(function, target="reference")(sample((3, 4)))


def test_arrays_with_no_axes_change_in_place_and_scalars_do_not():
    def function(x):
        arrays = [x[0, ...], x[1], x.sum(), np.zeros((), np.float32, like=x), x[2].copy()]
        for y in arrays:
            y += x[2]
        return x, arrays

    check(function, sample((3,)))


def test_an_operator_in_place_on_a_slice_is_one_update():
    def function(x):
        y = x.copy()
        y[1:-1] += x[2:]
        return y

    program = trivet.trace(function, sample((9,)))
    assert [step.op for step in program.instructions].count("dynamic_update_slice") == 1
