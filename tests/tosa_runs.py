"""A TOSA block that collects its own feeds and answers, so that many operators compile at once."""

import numpy as np
from tosa_files import Block, array, written

import trivet

BITS = {"int4": 4, "int8": 8, "int16": 16, "int32": 32, "int48": 48}


def limits(type):
    """int4 has no -8."""
    return -(2 ** (BITS[type] - 1)) + (type == "int4"), 2 ** (BITS[type] - 1) - 1


class Trial(Block):
    def __init__(self):
        super().__init__()
        self.feeds, self.answers, self.random = {}, {}, np.random.default_rng(5)

    def draw(self, type, *shape):
        """Python's integers, with both extremes among them, or floats that are small eighths."""
        if type not in BITS:
            return self.random.integers(-7, 8, shape) / 8
        numbers = self.random.integers(*limits(type), shape, endpoint=True)
        numbers.flat[0], numbers.flat[-1] = limits(type)
        return numbers.astype(object)

    def fed(self, type, elements):
        name = self.input(type, np.shape(elements))
        self.feeds[name] = array(type, np.array(np.asarray(elements).tolist()))
        return name

    def known(self, type, elements):
        return self.const(type, np.asarray(elements).tolist())

    def gives(self, answer, operator, inputs, type=None, error=0, **attributes):
        """`error` is allowed as a part of the answer's largest magnitude."""
        answer = np.array(np.asarray(answer).tolist())
        name = f"{operator} {len(self.answers)} of {self.types[inputs[0]]} {attributes}"
        self.returns(self.op(operator, inputs, type, answer.shape, name, **attributes))
        with np.errstate(all="ignore"):
            self.answers[name] = array(self.types[name], answer), error
        return name

    def check(self, targets=("cpu", "reference")):
        """The first target's plan must be all native code."""
        models = [trivet.load(written(self), target=target) for target in targets]
        for model in models:
            for name, found in model.run(self.feeds).items():
                answer, error = self.answers[name]
                assert (found.dtype, found.shape) == (answer.dtype, answer.shape), name
                found, answer = found.astype(float), answer.astype(float)
                allowed = error * np.abs(answer[np.isfinite(answer)]).max(initial=0)
                np.testing.assert_allclose(found, answer, rtol=0, atol=allowed, err_msg=name)
        steps = models[0].explain(self.feeds).to_dict()["steps"]
        assert all(step["native"] for step in steps)
        return steps


def rescaled(x, multiplier, shift, twice=False):
    """Of Python's integers: the product, in units of 2**shift, with halves rounded up."""
    nudge = (2**30 if x >= 0 else -(2**30)) if twice and shift > 31 else 0
    return (2 * (x * multiplier + nudge) + 2**shift) // 2 ** (shift + 1)


def each(function, *operands):
    """Broadcasts a function of Python's numbers."""
    operands = (np.array(np.asarray(x).tolist(), object) for x in operands)
    return np.frompyfunc(function, function.__code__.co_argcount, 1)(*operands)


def branch(block, flag, then, otherwise, *inputs):
    outputs = [block.declare(then.types[x], then.shapes[x]) for x in then.outputs]
    block.add("COND_IF", [flag, *inputs], outputs, then_graph=then.name, else_graph=otherwise.name)
    return outputs


def loop(block, test, body, *inputs):
    outputs = [block.declare(block.types[x], block.shapes[x]) for x in inputs]
    block.add("WHILE_LOOP", inputs, outputs, cond_graph=test.name, body_graph=body.name)
    return outputs


def counted(name, *others):
    """A loop's test that its first value is above 0. `others` are the rest's types and shapes."""
    test = Block(name)
    n = test.input("int32", [])
    for type, shape in others:
        test.input(type, shape)
    return test.returns(test.op("GREATER", [n, test.const("int32", 0)], "bool"))
