"""What is built means what the same Python would, and misuse names its line."""

import math
import operator

import numpy as np
import pytest

import trivet
from trivet import kernel

SHARED = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]
BITWISE = [operator.and_, operator.or_, operator.xor]


@pytest.mark.parametrize("dtype", ["int32", "uint8", "int64", "float32"])
def test_operators_give_what_numpy_does(dtype, target):
    a = np.array([7, -7, 7, -7, 0, 100, 5, -128]).astype(dtype)
    b = np.array([2, 2, -2, -2, 3, 100, 9, 5]).astype(dtype)
    functions = [*SHARED, *COMPARISONS, lambda a, b: 3 - a * -b, lambda a, b: abs(a) + b**2]
    functions += [operator.truediv] if dtype == "float32" else [*BITWISE, lambda a, b: ~a >> 2]
    k = kernel.Builder("operators", lanes=8)
    x, y = (k.buffer(name, "read", dtype, 8)[k.lane] for name in "ab")
    out = k.buffer("out", "write", dtype, 8 * len(functions))
    for n, function in enumerate(functions):
        out[8 * n + k.lane] = function(x, y).astype(dtype)
    found = kernel.run(k.build(), {"a": a, "b": b}, target)["out"].reshape(-1, 8)
    expected = np.array([function(a, b) for function in functions], dtype)
    assert found.tolist() == (pytest.approx(expected) if dtype == "float32" else expected.tolist())


def test_indices_compute_as_python_does(target):
    formulas = [
        lambda i: (i - 5) // 3 + (i - 5) % 3 * 10,
        lambda i: (3 - i) >> 1,
        lambda i: (i - 6) & 3,
        lambda i: 40 // (i + 1) - 7 % (i - 20),
        lambda i: (i << 33) * i // 3,
        lambda i: (i ^ 5) * -i,
    ]
    k = kernel.Builder("indices", lanes=4, groups=3)
    out, i = k.buffer("out", "write", "int64", 12 * len(formulas)), k.group * 4 + k.lane
    for n, formula in enumerate(formulas):
        out[12 * n + i] = formula(i)
    expected = [formula(i) for formula in formulas for i in range(12)]
    assert kernel.run(k.build(), {}, target)["out"].tolist() == expected


def test_loops_and_conditions_follow_each_lane(target):
    def in_python(n):
        total, steps = sum(range(n, 9, 2)) + 100 * sum(range(6, n, -3)), 0
        while n > 1:
            n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
        return total + 10_000 * steps

    k = kernel.Builder("control", lanes=6)
    x = k.buffer("x", "update", "int32", 6)
    n, total = k.variable(x[k.lane]), k.variable(0, "int32")
    with k.loop(n, 9, 2) as i:
        total += i
    with k.loop(6, n, -3) as i:
        total += 100 * i
    with k.repeat(lambda: n > 1):
        with k.when(n % 2 == 0):
            n //= 2
        with k.otherwise():
            n.set(3 * n + 1)
        total += 10_000
    x[k.lane] = total
    given = np.int32([-4, 0, 1, 6, 9, 27])
    assert kernel.run(k.build(), {"x": given}, target)["x"].tolist() == [*map(in_python, given)]
    assert given.tolist() == [-4, 0, 1, 6, 9, 27]


def test_atomics_count_through_shared_memory(target):
    k = kernel.Builder("main", lanes=16, groups=20)
    x, counts = k.buffer("var", "read", "uint8", 320), k.buffer("in", "update", "uint32", 16)
    own = k.shared("loop", "uint32", 16)
    own[k.lane] = 0
    k.barrier()
    own.atomic("add", x[k.group * 16 + k.lane], 1)
    k.barrier()
    counts.atomic("add", k.lane, own[k.lane])
    data = np.random.default_rng(0).integers(16, size=320, dtype=np.uint8)
    found = kernel.run(k.build(), {"var": data, "in": [1] * 16}, target)
    assert found["in"].tolist() == (np.bincount(data, minlength=16) + 1).tolist()


def test_each_function_is_the_one_that_it_names():
    named = {"erf": np.vectorize(math.erf), "logistic": lambda x: 1 / (1 + np.exp(-x))}
    names = sorted(set(kernel.math.__all__) - {"fma", "minimum", "maximum"})
    k = kernel.Builder("functions")
    x, out = (k.buffer(*given, "float64", len(names)) for given in [("x", "read"), ("y", "write")])
    for n, name in enumerate(names):
        out[n] = getattr(kernel.math, name)(x[n])
    given = [1.6 if name == "acosh" else 0.6 for name in names]
    expected = [(named.get(f) or getattr(np, f))(x) for f, x in zip(names, given, strict=True)]
    assert np.allclose(kernel.run(k.build(), {"x": given}, "interpreter")["y"], expected, 1e-13, 0)


def escapes(k, x, out):
    with k.when(k.lane < 2):
        inner = x[0]
    out[0] = inner


def otherwise_alone(k, x, out):
    with k.otherwise():
        pass


MISUSES = {
    "stores to 'x', which is read-only": lambda k, x, out: x.__setitem__(0, 1.0),
    "loads from 'out', which is write-only": lambda k, x, out: out[0],
    "operands of \\+ are float32 and int32": lambda k, x, out: x[0] + k.constant(1, "int32"),
    "'out' takes float32, and is given bool": lambda k, x, out: out.__setitem__(0, x[0] < 1),
    "Python's if": lambda k, x, out: 1 if k.lane < 2 else 0,
    "Python's range": lambda k, x, out: range(k.lane),
    "the index into 'x' is float32": lambda k, x, out: x[x[0]],
    "indexed by a tuple": lambda k, x, out: x[0, 1],
    "300 does not fit in uint8": lambda k, x, out: k.constant(300, "uint8"),
    "which holds float32": lambda k, x, out: k.shared("s", "f32", 1).atomic("add", 0, 1),
    "two buffers are named 'x'": lambda k, x, out: k.buffer("x", "read", "int32", 1),
    "the length of 'y' is 0": lambda k, x, out: k.buffer("y", "read", "int32", 0),
    "from another builder": lambda k, x, out: x[kernel.Builder("other", lanes=2).lane],
    "a loop's step is 0": lambda k, x, out: k.loop(0, 4, 0).__enter__(),
    "build is called inside a block": lambda k, x, out: k.build(),
    "outside the block that made it": escapes,
    "otherwise does not come straight after": otherwise_alone,
}


@pytest.mark.parametrize("problem", MISUSES)
def test_misuse_names_its_line_its_region_and_the_fix(problem):
    k = kernel.Builder("wrong", lanes=4)
    x, out = k.buffer("x", "read", "float32", 4), k.buffer("out", "write", "float32", 4)
    message = rf"(?s)test_builder.py:\d+ in region 'outer/inner', .*{problem}.*\nFix: "
    with pytest.raises(trivet.ModelError, match=message), k.region("outer"), k.region("inner"):
        MISUSES[problem](k, x, out)
    with pytest.raises(trivet.ModelError, match=r"py:\d+, kernel 'wrong' was left unfinished"):
        k.build()


def test_a_forgotten_with_is_noticed():
    k = kernel.Builder("forgetful", lanes=2)
    k.when(k.lane == 0)
    k.buffer("out", "write", "int32", 1)[0] = 1
    with pytest.raises(trivet.ModelError, match=r"never entered.\n +k.when\(k.lane == 0\)"):
        k.build()


def test_a_divergent_barrier_is_refused_with_its_line_and_region():
    k = kernel.Builder("divergent", lanes=4)
    k.buffer("out", "write", "int32", 4)[k.lane] = 0
    with k.region("wait"), k.when(k.lane < 2):
        k.barrier()
    with pytest.raises(trivet.ModelError, match=r"(?s)'wait'.*test_builder.py:\d+\n +k.barrier"):
        k.build()
