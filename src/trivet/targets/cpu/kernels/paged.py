"""Attention over pages. Neighbouring tokens of one owner go through their keys together.

There is a workgroup for each token and head. That of a run's first token takes the whole run, and
the others end at once. A row is one of the queries that share the head.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from trivet.ir import dims
from trivet.ir.dims import Dim
from trivet.ir.dtypes import f32, i32, i64
from trivet.ir.graph import Value
from trivet.kir import elementary
from trivet.kir.nodes import Buffer, Expr
from trivet.kir.summation import CONTRACTION_BLOCK, SUM_BLOCK, across
from trivet.ops.paged import PAGE
from trivet.plan.providers import Lowering, Query
from trivet.targets.cpu.kernels import stored
from trivet.targets.cpu.kernels.attention import greater
from trivet.targets.cpu.kernels.factors import Form
from trivet.targets.cpu.kernels.tiles import Accumulators, Tile
from trivet.targets.cpu.kernels.unit import CACHE_LINE, VectorUnit
from trivet.targets.generic.site import GroupKernel

_ROWS = 6
_STRIP = 4 * _ROWS


def objection(unit: VectorUnit, query: Query) -> str | None:
    assert query.group.anchor is not None
    q, keys, values, *_ = query.group.anchor.inputs
    sharers, depth = q.shape[2:]
    if not isinstance(sharers, int) or not isinstance(depth, int):
        return "the size of its heads is free"
    if depth % unit.width(f32) or not 0 < depth <= CONTRACTION_BLOCK:
        return f"a head must be whole vectors, and at most {CONTRACTION_BLOCK} deep"
    return None if {keys, values} <= set(query.group.graph.inputs) else "its pages are not stored"


def build(unit: VectorUnit, query: Query) -> Lowering:
    return _Paged(unit, query).build()


class _Paged:
    def __init__(self, unit: VectorUnit, query: Query) -> None:
        assert query.group.anchor is not None
        self.node, self.kernel = query.group.anchor, GroupKernel(query.group)
        self.q, self.keys, self.values, self.positions, self.owners, self.tables = self.node.inputs
        self.tokens, self.heads = self.q.shape[:2]
        self.sharers, self.depth = (dims.evaluate(n, {}) for n in self.q.shape[2:])
        self.k, self.width = (k := self.kernel.k), (width := unit.width(f32))
        self.wide = min((unit.registers - 1) // (_ROWS + 1), 4)
        self.abreast = self.wide * width // PAGE
        """The pages under a tile of scores."""
        self.longest = max(_STRIP // self.sharers, 1)
        self.low = -(-self.sharers // -(-self.sharers // _ROWS))
        """The height of a lone token's tiles."""
        rows = self.longest * self.sharers + _ROWS
        # An odd count of cache lines spreads the rows over the sets of the cache.
        self.stride = (dims.round_up(self.tables.shape[1] + self.abreast, 2) + 1) * PAGE
        self.queries = k.local("queries", f32, rows * self.depth)
        self.scores = k.local("scores", f32, rows * self.stride)
        self.totals = k.local("totals", f32, rows * self.depth)
        self.reciprocals = k.local("reciprocals", f32, rows)
        self.places = k.local("places", i64, self.tables.shape[1] + 2 * self.abreast)
        """Where this head of each of the owner's pages starts. The last is repeated."""

    def build(self) -> Lowering:
        k = self.k
        self.head, self.token = k.grid(self.heads, self.tokens)
        owner = self._number(self.owners, self.token)
        before = self._number(self.owners, dims.maximum(self.token - 1, 0))
        with k.when(k.index(self.token % self.longest).equals(0) | before.differs(owner)):
            self._find_run(owner)
            self._find_pages(owner)
            self._either_height(self._attend)
        return self.kernel.finish()

    def _number(self, value: Value, token: Dim) -> Expr:
        return self.kernel.site().read(value, (token,)).cast(i64)

    def _position(self, n: Dim) -> Dim:
        found = self._number(self.positions, self.token + n)
        return self.kernel.site().position(self.node, found, self.tables.shape[1] * PAGE)

    def _earliest(self, position: Dim) -> Dim:
        return dims.maximum(position + 1 - self.node["window"], 0) if self.node["window"] else 0

    def _find_run(self, owner: Expr) -> None:
        k, room = self.k, self.longest - self.token % self.longest
        count = k.variable(k.index(0))
        least, most = (k.variable(k.index(self._position(0))) for _ in range(2))
        with k.loop(0, dims.minimum(room, self.tokens - self.token), "token") as n:
            unbroken = count.value.equals(k.index(n))
            with k.when(unbroken & self._number(self.owners, self.token + n).equals(owner)):
                count.value += 1
                position = k.index(self._position(n))
                least.value = k.apply("min", least.value, position)
                most.value = k.apply("max", most.value, position)
        self.count, self.end = k.bind(count.value, "count", 1), k.bind(most.value + 1, "end", 1)
        self.first = k.named(self._earliest(k.bind(least.value, "least")) // PAGE, "first")
        self.stop = k.named(dims.ceil_div(self.end, PAGE), "stop")

    def _find_pages(self, owner: Expr) -> None:
        k, site = self.k, self.kernel.site()
        row = site.position(self.node, owner, self.tables.shape[0])
        with k.loop(self.first, self.stop + 2 * self.abreast, "page") as page:
            found = site.read(self.tables, (row, dims.minimum(page, self.stop - 1)))
            number = site.position(self.node, found, self.keys.shape[0]) * self.heads + self.head
            k.store(self.places, page, k.index(number))

    def _place(self, page: Dim) -> Dim:
        return self.k.bind(self.k.load(self.places, page), "place") * self.depth * PAGE

    def _either_height(self, body: Callable[[int, Dim, bool], None]) -> None:
        """Calls `body(height, tiles, alone)`. A lone token waits for memory, and so fetches it."""
        with self.k.when(self.k.index(self.count).equals(1)):
            body(self.low, -(-self.sharers // self.low), True)
        with self.k.otherwise():
            body(_ROWS, dims.ceil_div(self.count * self.sharers, _ROWS), False)

    def _attend(self, height: int, tiles: Dim, alone: bool) -> None:
        k, width, rows = self.k, self.width, self.count * self.sharers
        with k.loop(0, tiles * height, "row") as row:  # the last is repeated to fill its tile
            index = self._query(k.named(dims.minimum(row, rows - 1), "source"))
            with k.loop(0, self.depth // width, "vector") as vector:
                site, at = self.kernel.site(width), row * self.depth + vector * width
                query = site.read(self.q, (*index, vector * width + site.lane))
                k.store(self.queries, at, k.broadcast(query, width))
                k.store(self.totals, at, k.constant(0, f32, width))
        self._score(height, tiles, alone)
        with k.loop(0, rows, "row") as row:
            self._weigh(row)
        self._mix(height, tiles)
        with k.loop(0, rows, "row") as row, k.loop(0, self.depth // width, "vector") as vector:
            total = k.load(self.totals, row * self.depth + vector * width, width)
            site = self.kernel.site(width)
            place = *self._query(row), vector * width + site.lane
            site.finish(place, total * k.load(self.reciprocals, row))

    def _query(self, row: Dim) -> tuple[Dim, Dim, Dim]:
        return self.token + row // self.sharers, self.head, row % self.sharers

    def _score(self, height: int, tiles: Dim, alone: bool) -> None:
        k, width, tile = self.k, self.width, Tile(Form(f32, f32), height, self.wide, self.width)
        with k.loop(0, dims.ceil_div(self.stop - self.first, self.abreast), "pages") as number:
            page = self.first + number * self.abreast
            places = [self._place(page + n) for n in range(self.abreast * (1 + alone))]

            def keys(step: Dim, n: int) -> Expr:
                at = places[n * width // PAGE] + step * PAGE + n * width % PAGE
                return stored.vector(self.kernel, self.keys, at, width)

            with k.loop(0, tiles, "tile") as top:
                sums, grain = Accumulators(k, tile, height), 2
                left = [
                    self._row(self.queries, (top * height + r) * self.depth) for r in range(height)
                ]
                with k.loop(0, self.depth // grain, "turn") as turn:
                    for n in range(grain):
                        sums.step(left, keys, turn * grain + n)
                    for n, place in enumerate(places if alone else ()):
                        cache = self.values if n < self.abreast else self.keys
                        for line in range(0, grain * PAGE, CACHE_LINE // cache.dtype.size):
                            at = place + turn * grain * PAGE + line
                            k.prefetch(self.kernel.buffers[cache], at, soon=False)
                sums.add_to(self.scores, top * height * self.stride + page * PAGE, self.stride, 0)

    def _row(self, buffer: Buffer, start: Dim) -> Callable[[Dim], Expr]:
        return lambda step: self.k.load(buffer, start + step)

    @contextmanager
    def _each_block(self, size: int) -> Iterator[tuple[Dim, Dim]]:
        """Loops over blocks of so many keys, giving the pages of each that the run sees."""
        pages = size // PAGE
        with self.k.loop(self.first // pages, dims.ceil_div(self.stop, pages), "block") as block:
            yield (
                dims.maximum(block * pages, self.first),
                dims.minimum((block + 1) * pages, self.stop),
            )

    def _weigh(self, row: Dim) -> None:
        """Turns a row's products into exponentials, and notes the reciprocal of their sum."""
        k, width, starts = self.k, self.width, range(0, PAGE, self.width)
        position = self._position(row // self.sharers)
        most = k.variable(k.constant(-math.inf, f32, width))
        with k.loop(self.first, self.stop, "page") as page:
            for key in (page * PAGE + start for start in starts):
                back = k.index(position - key).cast(i32) - k.constant(range(width), i32)
                seen = (
                    (back >= 0) & (back < self.node["window"]) if self.node["window"] else back >= 0
                )
                score = k.load(self.scores, row * self.stride + key, width) * self.node["scale"]
                k.store(
                    self.scores, row * self.stride + key, score := k.select(seen, score, -math.inf)
                )
                most.value = greater(most.value, score)
        largest, zero = across(k, [most.value], greater), k.constant(0, f32, width)
        totals = [k.variable(zero) for _ in starts]
        with self._each_block(SUM_BLOCK) as pages:
            lanes = [k.variable(zero) for _ in starts]
            with k.loop(*pages, "page") as page:
                for lane, start in zip(lanes, starts, strict=True):
                    at = row * self.stride + page * PAGE + start
                    weight = elementary.flushed_exp(k, k.load(self.scores, at, width) - largest)
                    k.store(self.scores, at, weight)
                    lane.value += weight
            for total, lane in zip(totals, lanes, strict=True):
                total.value += lane.value
        whole = across(k, [total.value for total in totals], Expr.__add__)
        k.store(self.reciprocals, row, 1 / k.select(whole < 1, 1.0, whole))

    def _mix(self, height: int, tiles: Dim) -> None:
        k, width, count = self.k, self.width, self.depth // self.width
        vectors = next(n for n in range(self.wide, 0, -1) if count % n == 0)
        tile = Tile(Form(f32, f32), height, vectors, width)
        with self._each_block(CONTRACTION_BLOCK) as pages, k.loop(0, count // vectors) as panel:
            with k.loop(0, tiles, "tile") as top:
                sums, first = Accumulators(k, tile, height), top * height
                with k.loop(*pages, "page") as page:
                    place = self._place(page) + panel * tile.columns
                    starts = ((first + r) * self.stride + page * PAGE for r in range(height))
                    left = [self._row(self.scores, start) for start in starts]

                    def values(step: Dim, n: int) -> Expr:
                        at = place + step * self.depth + n * width
                        return stored.vector(self.kernel, self.values, at, width)

                    with k.loop(0, dims.minimum(self.end - page * PAGE, PAGE), "key") as key:
                        sums.step(left, values, key)
                sums.add_to(self.totals, first * self.depth + panel * tile.columns, self.depth, 1)
