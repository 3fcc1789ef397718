"""Builds a module for a test, and remembers how to draw inputs for it."""

from dataclasses import dataclass

import numpy as np

from support import data
from trivet import ops
from trivet.ir import dims, dtypes
from trivet.ir.builder import Builder
from trivet.ir.graph import Module, Parameter, TensorType
from trivet.ir.sizes import Sizes
from trivet.ir.verifier import verify


@dataclass
class Call:
    sizes: dict
    inputs: list


class Sketch(Builder):
    """Unlike a model's, its inputs may share symbols, which spares each test its guards."""

    def __init__(self, seed=0):
        super().__init__(Sizes())
        self.rng = np.random.default_rng(seed)
        self._choices, self._recipes = {}, []

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def free(self, choices=data.SMALL):
        """A free axis, which takes one of `choices` in each call."""
        symbol = self.sizes.free_axis("", 0)
        self._choices[symbol] = choices
        self.tensor(dtypes.boolean, (symbol,))
        return symbol

    def found(self, choices=(0, *data.SMALL)):
        """A size that comes from data, and so may be 0."""
        given = self.input(TensorType(dtypes.i64, ()))
        symbol = ops.bind(given)
        self._choices[symbol] = choices
        self._recipes.append(lambda sizes, fill: np.array(sizes[symbol], np.int64))
        return symbol

    def size(self, choices, symbolic=0.4):
        """A fixed, free or found size. Now and then it is 0."""
        if not self.chance(symbolic):
            return 0 if self.chance(0.02) else self.pick(choices)
        return self.found((0, *choices)) if self.chance(0.25) else self.free(choices)

    def tensor(self, dtype, shape, elements=None):
        """An input. `elements(rng, shape, sizes)` draws it, where not any values will do."""
        largest = {s: max(c) for s, c in self._choices.items() if not self._is_free(s)}
        held = tuple(dims.substitute(size, largest) for size in shape)

        def recipe(sizes, fill):
            actual = tuple(dims.evaluate(size, sizes) for size in held)
            if elements is None:
                return fill(self.rng, dtype, actual)
            return np.asarray(elements(self.rng, actual, sizes), dtype.numpy)

        self._recipes.append(recipe)
        x = self.input(TensorType(dtype, held))
        return ops.slice(x, [0] * len(held), shape, [1] * len(held))

    def given(self, array):
        """An input that is this array in every call."""
        return self.tensor(dtypes.from_numpy(array.dtype), array.shape, lambda *_: array)

    def weights(self, dtype, shape):
        return ops.constant(data.ordinary(self.rng, dtype, shape))

    def module(self, *outputs):
        graph = self.finish(outputs)
        parameters = tuple(
            Parameter(f"x{n}", x.type, (None,) * x.rank) for n, x in enumerate(graph.inputs)
        )
        names = tuple(f"y{n}" for n in range(len(outputs)))
        module = Module(graph, parameters, names, self.sizes.guards)
        verify(module, "sketching")
        return module

    def call(self, fill=data.ordinary, sizes=None):
        sizes = {s: self.pick(choices) for s, choices in self._choices.items()} | (sizes or {})
        return Call(sizes, [recipe(sizes, fill) for recipe in self._recipes])

    def _is_free(self, symbol):
        return self.sizes.known_before_run(symbol)
