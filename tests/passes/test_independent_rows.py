"""The proof that rows are independent: what it accepts, what it refuses, and that it is sound."""

import random

import numpy as np
import pytest
from onnx_models import Exporter, normal, parse

import trivet


def model_of(body, inputs="float[N, 4, 6] x"):
    """Each node is named for its first result."""
    proto = parse(f"({inputs}) => (y) {{ {body} }}")
    for node in proto.graph.node:
        node.name = node.output[0]
    return trivet.load(proto)


def ints(**lists):
    return " ".join(
        f"{name} = Constant<value_int{'s' * isinstance(v, list)}={v}>()"
        for name, v in lists.items()
    )


def assert_as_alone(model, callers):
    for feeds, together in zip(callers, model.run_batch(callers), strict=True):
        for name, alone in model.run(feeds).items():
            assert (together[name].shape, together[name].tobytes()) == (
                alone.shape,
                alone.tobytes(),
            )


SIZE = f"{ints(zero=0, one=1)} shape = Shape(x) n = Gather(shape, zero)"
ROW = f"{SIZE} row = Range(zero, n, one)"
LOOP = "Loop({}, , {}) <body = b (int64 i, bool c, s) => (bool d, t) {{ d = Identity(c) {} }}>"
BRANCH = (
    "y = If(c) <then_branch = t () => (a) {{ a = {} }}, else_branch = e () => (b) {{ b = {} }}>"
)

INDEPENDENT = {
    "merged outermost": f"{ints(s=[-1, 3])} r = Reshape(x, s) y = Softmax(r)",
    "merged innermost": f"{ints(s=[-1, 6])} t = Transpose<perm=[1, 0, 2]>(x) y = Reshape(t, s)",
    "merged and split again": f"""{ints(s=[-1, 6], u=[4, -1, 6])} t = Transpose<perm=[1, 0, 2]>(x)
        r = Reshape(t, s) m = Softmax(r) y = Reshape(m, u)""",
    "rows as columns": f"""{ints(s=[-1, 24])} r = Reshape(x, s) t = Transpose(r)
        w = Constant<value_floats={list(map(float, range(24)))}>() y = MatMul(w, t)""",
    "each row with itself": "t = Transpose<perm=[0, 2, 1]>(x) y = MatMul(x, t)",
    "zeros of a merged size": f"""{ints(s=[-1, 6])} t = Transpose<perm=[1, 0, 2]>(x)
        r = Reshape(t, s) size = Shape(r) z = ConstantOfShape(size) y = Add(r, z)""",
    "a running sum in a row": f"{ints(a=1)} y = CumSum(x, a)",
    "a sort in a row": f"{ints(k=[2])} y, i = TopK<axis=1>(x, k)",
    "a scatter in a row": f"{ints(k=[2])} v, i = TopK(x, k) u = Neg(v) "
    "y = ScatterElements<axis=2>(x, i, u)",
    "each row picks itself": f"{ROW} y = Gather(x, row)",
    "each row picks within itself": f"""{ROW} {ints(a=[1], b=[2])} m = ReduceMax<keepdims=0>(x, b)
        best = ArgMax<axis=1>(m) rows = Unsqueeze(row, a) at = Concat<axis=1>(rows, best)
        y = GatherND(x, at)""",
    "a flat index inside the row": f"""{ROW} {ints(s=[-1, 6], four=4, three=3)} r = Reshape(x, s)
        first = Mul(row, four) at = Add(first, three) y = Gather(r, at)""",
    "a loop of fixed length": f"{ints(k=3)} shape = Shape(x) z = ConstantOfShape(shape) y = "
    + LOOP.format("k", "z", "u = Add(s, x) t = Tanh(u)"),
}

COUPLED = {
    "a sum": f"{ints(a=[0])} bad = ReduceSum(x, a) y = Add(x, bad)",
    "a softmax": "bad = Softmax<axis=0>(x) y = Neg(bad)",
    "a running sum": f"{ints(a=0)} bad = CumSum(x, a) y = Neg(bad)",
    "a sort": f"{ints(k=[1])} bad, i = TopK<axis=0>(x, k) y = Neg(bad)",
    "a concatenation": "bad = Concat<axis=0>(x, x) y = Neg(bad)",
    "padding": f"{ints(p=[1, 0, 0, 0, 0, 0])} bad = Pad(x, p) y = Neg(bad)",
    "a reversal": f"{ints(s=[-1], e=[-(2**62)], a=[0])} bad = Slice(x, s, e, a, s) y = Neg(bad)",
    "the first row": f"{ints(i=0)} bad = Gather(x, i) y = Add(x, bad)",
    "a reshape across rows": f"{ints(s=[24, -1])} bad = Reshape(x, s) y = Neg(bad)",
    "rows in two orders": f"""{ints(s=[-1, 6])} t = Transpose<perm=[1, 0, 2]>(x)
        a = Reshape(x, s) b = Reshape(t, s) bad = Add(a, b) y = Neg(bad)""",
    "all pairs": f"{ints(s=[-1, 24])} r = Reshape(x, s) t = Transpose(r) bad = MatMul(r, t) "
    "y = Neg(bad)",
    "the size as data": f"{SIZE} bad = Cast<to=1>(n) y = Div(x, bad)",
    "the position as data": f"""{ROW} {ints(a=[1, 2])} bad = Cast<to=1>(row)
        u = Unsqueeze(bad, a) y = Add(x, u)""",
    "a table by position": f"{ROW} {ints(t=[7, 5, 3])} bad = Gather(t, row) y = Neg(bad)",
    "a flat index outside the row": f"""{ROW} {ints(s=[-1, 6], three=3)} r = Reshape(x, s)
        at = Mul(row, three) bad = Gather(r, at) y = Neg(bad)""",
    "a scatter across rows": "z = Sub(x, x) i = Cast<to=7>(z) bad = ScatterElements(x, i, x) "
    "y = Neg(bad)",
    "a size in the data": "r = Relu(x) bad = NonZero(r) y = Neg(bad)",
    "a turn for each row": f"{SIZE} bad = {LOOP.format('n', 'x', 't = Tanh(s)')} y = Neg(bad)",
}


def callers_of(*shape, rows=(1, 3, 1, 2)):
    return [{"x": normal(count, *shape, seed=seed)} for seed, count in enumerate(rows)]


@pytest.mark.parametrize("case", INDEPENDENT)
def test_independent_rows_pack(case):
    model = model_of(INDEPENDENT[case])
    assert model.explain().batching.form == "packed", model.explain().batching.reason
    assert_as_alone(model, callers_of(4, 6))


@pytest.mark.parametrize("case", COUPLED)
def test_the_plan_names_the_node_that_couples_rows(case):
    verdict = model_of(COUPLED[case]).explain().to_dict()["batching"]
    assert verdict["form"] == "loop"
    assert verdict["reason"].startswith("node 'bad' ")


def test_the_batch_axis_is_found_wherever_it_is_and_whatever_its_name():
    body = f"{ints(a=[0])} s = ReduceSum(x, a) y = Add(s, state)"
    model = model_of(body, "float[batch, other, 4] x, float[2, more, 4] state")
    assert "axis 1 of 'x', axis 1 of 'state'" in model.explain().batching.reason
    callers = [{"x": normal(5, n, 4, seed=n), "state": normal(2, n, 4)} for n in (1, 2, 3)]
    assert_as_alone(model, callers)


@pytest.mark.parametrize(
    ("otherwise", "form"),
    [("Abs(x)", "packed"), ("Softmax<axis=0>(x)", "loop"), ("Identity(w)", "loop")],
)
def test_a_branch_on_a_shared_flag_packs_if_both_sides_do(otherwise, form):
    model = model_of(BRANCH.format("Neg(x)", otherwise), "float[N, 4] x, bool c, float[1, 4] w")
    assert model.explain().batching.form == form
    shared = {"w": normal(1, 4)}
    assert_as_alone(
        model, [{"x": normal(2, 4, seed=i), "c": i % 2 == 0} | shared for i in range(5)]
    )


def test_sizes_that_only_a_guard_makes_equal_do_not_hide_the_rows():
    halves = f"{ints(s=[0], e=[2**62], a=[1], k=[2])} h = Slice(x, s, e, a, k)"
    model = model_of(f"{halves} d = Concat<axis=1>(h, h) y = Add(x, d)", "float[N, W] x")
    assert model.explain().batching.form == "packed"
    assert_as_alone(model, callers_of(6))


def test_a_branch_on_the_rows_loops():
    flag = "m = ReduceMax<keepdims=0>(x) c = Cast<to=9>(m) "
    model = model_of(flag + BRANCH.format("Neg(x)", "Abs(x)"))
    assert model.explain().batching.reason == "node 'm' mixes the rows of a batch"


class Drawing:
    """Draws a chain of operators, and follows a row's elements through it in NumPy's shapes."""

    def __init__(self, seed):
        self.random, self.g = random.Random(seed), Exporter()
        self.x = self.g.input("x", np.float32, ["N", 4, 6])
        self.shape, self.axis, self.coupled = [1, 4, 6], 0, False

    def some_axis(self):
        """Now and then the one that holds the rows."""
        others = [axis for axis in range(len(self.shape)) if axis != self.axis]
        if others and self.random.random() < 0.85:
            return self.random.choice(others)
        self.coupled = True
        return self.axis

    def transpose(self):
        order = self.random.sample(range(len(self.shape)), len(self.shape))
        self.x = self.g.Transpose(self.x, perm=order)
        self.shape, self.axis = [self.shape[axis] for axis in order], order.index(self.axis)

    def merge(self):
        if len(self.shape) > 1:
            at = self.random.randrange(len(self.shape) - 1)
            self.shape[at : at + 2] = [self.shape[at] * self.shape[at + 1]]
            self.axis -= self.axis > at
            self._reshape()

    def split(self):
        at = self.random.randrange(len(self.shape))
        if self.shape[at] % 2 == 0:
            self.shape[at : at + 1] = [2, self.shape[at] // 2]
            if at == self.axis:  # whether rows stay apart depends on how they were merged
                self.coupled = self.coupled or None
            self.axis += self.axis > at or (at == self.axis and self.random.random() < 0.5)
            self._reshape()

    def _reshape(self):
        sizes = [-1 if axis == self.axis else n for axis, n in enumerate(self.shape)]
        self.x = self.g.Reshape(self.x, sizes)

    def softmax(self):
        self.x = self.g.Softmax(self.x, axis=self.some_axis())

    def centre(self):
        self.x = self.g.Sub(self.x, self.g.ReduceMean(self.x, [self.some_axis()]))

    def running_sum(self):
        self.x = self.g.CumSum(self.x, self.some_axis())

    def mirror(self):
        backwards = self.g.Slice(self.x, [-1], [-(2**62)], [self.some_axis()], [-1])
        self.x = self.g.Sub(self.x, self.g.Tanh(backwards))

    def double(self):
        axis = self.some_axis()
        self.x = self.g.Concat(self.x, self.g.Neg(self.x), axis=axis)
        self.shape[axis] *= 2

    def project(self):
        if self.axis != len(self.shape) - 1:
            self.x, self.shape[-1] = self.g.MatMul(self.x, self.g.weight(self.shape[-1], 6)), 6

    def model(self):
        steps = [self.transpose, self.transpose, self.merge, self.split, self.softmax, self.centre]
        steps += [self.running_sum, self.mirror, self.double, self.project]
        for step in self.random.choices(steps, k=6):
            step()
        return self.g.model(y=self.x)


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_give_each_caller_its_own_bits(seed):
    drawing = Drawing(seed)
    model = trivet.load(drawing.model())
    if drawing.coupled is False:
        assert model.explain().batching.form == "packed"
    assert_as_alone(model, callers_of(4, 6))


@pytest.mark.parametrize(("order", "form"), [([0, 1, 2, 3], "packed"), ([2, 1, 0, 3], "loop")])
def test_winograds_convolution_keeps_images_apart_but_not_their_lines(order, form):
    g = Exporter()
    images = g.Transpose(g.input("x", np.float32, ["N", 16, 8, 8]), perm=order)
    y = g.Conv(images, normal(16, 16, 3, 3), pads=[1] * 4)
    model = trivet.load(g.model(y=g.Transpose(y, perm=order)))
    plan = model.explain()
    assert any("winograd" in step.ops for step in plan.steps) and plan.batching.form == form
    assert_as_alone(model, [{"x": normal(n, 16, 8, 8)} for n in (1, 3)])
