"""Runs one kernel on any device, and makes random kernels of many lanes that have no race."""

import random

import numpy as np

from trivet.ir import dims
from trivet.ir.dtypes import f32, i64, u32
from trivet.kir.builder import KernelBuilder
from trivet.kir.nodes import Access
from trivet.kir.validator import validate
from trivet.targets import devices
from trivet.targets.gpu.device import ALIGNMENT, Launch, Span


def launch(kernel, arrays, target="cpu", scalars=None):
    """Gives the failure, if any, and the buffers afterwards. `target` may be a device."""
    device = devices.named(target) if isinstance(target, str) else target
    validate(kernel, device.limits)
    spans = [
        Span(device.allocate(dims.round_up(x.nbytes + 1, ALIGNMENT)), 0, x.nbytes) for x in arrays
    ]
    only = Launch(kernel, dims.evaluate(kernel.grid, scalars or {}), tuple(spans), scalars or {})
    results = [x.copy() for x in arrays]
    as_bytes = [x.view(np.uint8) for x in results]
    return device.load([kernel]).record(spans, [only], spans, once=True)(
        as_bytes, as_bytes
    ), results


def random_kernel(seed, vectors=True):
    """A kernel, and the arrays to run it on."""
    maker = _Maker(random.Random(seed), vectors)
    kernel, numbers = maker.finish(), np.random.default_rng(seed)
    return kernel, [numbers.integers(0, 2**32, b.length, np.uint32) for b in kernel.buffers]


class _Maker:
    """Everything that it computes flows into `total`, and from there to the output."""

    def __init__(self, chance, vectors):
        self.chance, self.vectors = chance, vectors
        self.lanes, groups = chance.choice([1, 2, 3, 8, 33]), chance.choice([1, 2, 5])
        self.k = k = KernelBuilder("random", lanes=self.lanes)
        (self.group,) = k.grid(groups)
        self.x = k.buffer("x", u32, 16, Access.READ)
        self.y = k.buffer("y", u32, groups * self.lanes, Access.UPDATE)
        self.sums = k.buffer("sums", u32, 4, Access.UPDATE)
        self.tile, self.own = k.shared("tile", u32, self.lanes), k.local("own", u32, 4)
        self.place = self.group * self.lanes + k.lane
        self.join = chance.choice(["add", "min", "max", "and", "or", "xor"])
        self.total = k.variable(k.load(self.y, self.place))
        self.count = k.variable(k.load(self.x, self.group))
        self.common = [lambda: self.count.value, lambda: k.load(self.x, self.group + 3)]
        """How to get each value in scope that all lanes agree on."""
        self.varied = [lambda: self.total.value, lambda: k.index(k.lane).cast(u32)]
        for position in range(4):
            k.store(self.own, position, self.value())

    def finish(self):
        self.block(3, together=True, least=4)
        self.k.store(self.y, self.place, self.total.value + self.count.value)
        return self.k.finish()

    def value(self, common=False):
        pool = self.common if common else self.common + 2 * self.varied
        a, b = (self.chance.choice(pool)() for _ in range(2))
        op = self.chance.choice(["add", "sub", "xor", "mul", "max"])
        return self.k.apply(op, a, b + self.chance.randrange(99))

    def index(self, below, common=False):
        picked = self.k.apply("rem", self.value(common) >> 1, below)
        return self.k.bind(picked.cast(i64), "n", 0, below - 1)

    def absorb(self, value):
        self.total.value = self.total.value * 31 + value

    def block(self, depth, together, least=1):
        """`together` says that all lanes run it."""
        scope = len(self.common), len(self.varied)
        kinds = [self.define, self.symbol, self.variable, self.condition, self.private, self.tally]
        kinds += [self.vector] * self.vectors
        kinds += [self.exchange, self.gather, self.through_output, self.step] * together
        for _ in range(self.chance.randint(least, least + 2)):
            if depth and self.chance.random() < 0.45:
                common = together and self.chance.random() < 0.75
                self.chance.choice([self.branch, self.loop, self.repeat])(depth - 1, common)
            else:
                with self.k.region("part"):
                    self.chance.choice(kinds)()
        if together:
            self.exchange()
        for get in self.common[scope[0] :] + self.varied[scope[1] :]:
            self.absorb(get())
        del self.common[scope[0] :], self.varied[scope[1] :]

    # What can be used later

    def _either(self):
        common = self.chance.random() < 0.5
        return common, self.common if common else self.varied

    def define(self):
        common, pool = self._either()
        value = self.value(common).cast(f32)
        pool.append(lambda: value.bitcast(u32))

    def symbol(self):
        common, pool = self._either()
        index = self.index(8, common)
        pool.append(lambda: self.k.load(self.x, index * 2 + 1))

    def condition(self):
        common, pool = self._either()
        chosen = self.value(common) < self.value(common)
        pool.append(lambda: chosen.cast(u32))

    def variable(self):
        cell = self.k.variable(self.value())

        def get():
            cell.value += 7
            return cell.value

        self.varied.append(get)

    def vector(self):
        places = self.k.constant([3, 0], i64) ^ self.k.index(self.index(4))
        pair = self.k.load(self.own, places) + self.k.load(self.own, self.index(3), 2)
        self.varied.append(lambda: self.k.elements(pair, 0) - self.k.elements(pair, 1))

    def step(self):
        self.count.value = self.value(common=True)

    # Memory

    def private(self):
        self.k.store(self.own, self.index(4), self.value())
        self.absorb(self.k.load(self.own, self.index(4)))

    def tally(self):
        self.k.atomic(self.join, self.sums, self.index(4), self.value())

    def exchange(self, between=lambda: None):
        self.k.store(self.tile, self.k.lane, self.value())
        self.k.barrier()
        between()
        self.absorb(self.k.load(self.tile, self.index(self.lanes)))
        self.k.barrier()

    def gather(self):
        def join():
            self.k.atomic(self.join, self.tile, self.index(self.lanes), self.value())
            self.k.barrier()

        self.exchange(join)

    def through_output(self):
        self.k.store(self.y, self.place, self.value())
        self.k.barrier()
        self.absorb(self.k.load(self.y, self.group * self.lanes + self.index(self.lanes)))
        self.k.barrier()

    # Control

    def branch(self, depth, common):
        with self.k.when(self.value(common) < self.value(common)):
            self.block(depth, common)
        if self.chance.random() < 0.5:
            with self.k.otherwise():
                self.block(depth, common)

    def loop(self, depth, common):
        start, stop = self.index(2, common), self.chance.choice([3, self.index(4, common)])
        with self.k.loop(start, stop) as i:
            self.absorb(self.k.index(i).cast(u32))
            self.block(depth, common)
        self.absorb(self.k.index(start + stop).cast(u32))

    def repeat(self, depth, common):
        left = self.k.variable(self.k.index(self.index(4, common)))
        running = self.k.variable(left.value > 0)
        with self.k.repeat(running):
            self.block(depth, common)
            left.value -= 1
            running.value = left.value > 0
