"""Small TOSA graphs, for the tests of all that takes a model."""

import numpy as np
from tosa_files import Block, written

X = np.array([1, 2], np.float32)
INTEGERS = {"a": np.array([3, -4], np.int32), "b": np.array([5, 6], np.int32)}


def accumulator(zero_point=False):
    """Adds `x` to the variable `total`, which starts at [10, 20]. `last` keeps `x` itself.

    With `zero_point` it subtracts instead, and has the run-time constant `zp`.
    """
    b = Block()
    x = b.input("fp32", [2], "x")
    if zero_point:
        x = b.op("NEGATE", [x, b.input("fp32", [1], "zp"), b.const("fp32", [0])])
    total, last = b.variable("total", "fp32", [2], [10, 20]), b.variable("last", "fp32", [2])
    y = b.op("ADD", [b.op("VARIABLE_READ", [total]), x], name="y")
    b.add("VARIABLE_WRITE", [y], [total])
    b.add("VARIABLE_WRITE", [x], [last])
    return written(b.returns(y))


def product(shift=None):
    """Of `a` and `b`. Without a shift, that is a run-time constant."""
    b = Block()
    factors = [b.input("int32", [2], name) for name in INTEGERS]
    by = b.input("int8", [1], "shift") if shift is None else b.const("int8", [shift])
    return written(b.returns(b.op("MUL", [*factors, by], name="y")))


def reshaping():
    b = Block()
    operands = b.input("int8", [6], "x"), b.input("shape", [2], "sizes")
    return written(b.returns(b.op("RESHAPE", operands, shape=[2, 3], name="y")))


def narrow():
    """Gives each of its inputs back, as `NAME out`."""
    b = Block()
    for type in ("bf16", "fp8e4m3", "fp8e5m2", "int4"):
        b.returns(b.op("IDENTITY", [b.input(type, [2], type)], name=f"{type} out"))
    return written(b)


def past_the_level():
    b = Block()
    return written(b.returns(b.op("ABS", [b.input("int32", [1] * 7, "x")], name="y")))
