"""Models written straight in the builder, for what no front end produces."""

import inspect

import numpy as np
import pytest

from trivet import Model, ops, passes
from trivet.api.settings import Settings
from trivet.ir import dtypes
from trivet.ir.builder import Builder
from trivet.ir.graph import Module, Parameter, TensorType
from trivet.ir.sizes import Sizes
from trivet.plan.plan import make_layout
from trivet.targets.cpu import isas
from trivet.targets.cpu.tiers import TIERS

TARGETS = ["cpu", "reference", "interpreter", pytest.param("cuda", marks=pytest.mark.cuda)]
FREE = None
COUNT = (dtypes.i64, ())
FLAG = (dtypes.boolean, ())


def floats(*shape):
    return dtypes.f32, shape


def integer(number):
    return ops.constant(number, dtypes.i64)


def repeat(count, body, *state):
    """`state` after `count` rounds of `body(round, *state)`."""

    def step(i, *state):
        return ops.less(i + 1, count), i + 1, *body(i, *state)

    return ops.while_loop(ops.less(integer(0), count), step, integer(0), *state)[1:]


class Toy:
    """A graph from a function of its inputs. `states` maps outputs to the inputs they replace."""

    def __init__(self, function, *types, states=None):
        self.function, self.states = function, states or {}
        self.types = dict(zip(inspect.signature(function).parameters, types, strict=True))

    def __call__(self, sizes):
        parameters = []
        with Builder(sizes) as builder:
            for name, (dtype, shape) in self.types.items():
                axes = [sizes.free_axis(name, i) if n is FREE else n for i, n in enumerate(shape)]
                type = TensorType(dtype, tuple(axes))
                parameters.append(Parameter(name, type, (None,) * len(shape)))
            outputs = self.function(*(builder.input(parameter.type) for parameter in parameters))
            graph = builder.finish(outputs)
        names = tuple(f"y{i}" for i in range(len(outputs)))
        return Module(graph, tuple(parameters), names, sizes.guards, self.states)

    def model(self, target="cpu", memory_limit=None):
        return Model(self, Settings(target, threads=2, memory_limit=memory_limit))

    def layout(self):
        return make_layout(passes.run(self(Sizes()), *passes.STAGES), TIERS, isas.host())


def call(model, *inputs):
    """The outputs in order, for inputs in order."""
    feeds = {spec.name: x for spec, x in zip(model.inputs, inputs, strict=True)}
    return list(model.run(feeds).values())


def ramp(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)


def assert_outputs(found, *expected):
    for got, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
