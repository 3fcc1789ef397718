"""Computes the elements of a group inside a kernel, one or a vector at a time.

Every provider reads operands and stores results through a site, so that views, prologues and
epilogues are lowered by their contracts alone, and give the same bits in any kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from trivet.ir import dims, dtypes, indices
from trivet.ir.dims import Atom, Dim, Operation, Symbol
from trivet.ir.dtypes import DType
from trivet.ir.graph import Node, Value
from trivet.ir.indices import Index, Shape
from trivet.kir import narrow
from trivet.kir.builder import KernelBuilder
from trivet.kir.nodes import Access, Buffer, Expr
from trivet.ops import Lowered
from trivet.ops.views import Permutation
from trivet.passes.groups import Group
from trivet.passes.patterns import uniform
from trivet.plan.providers import IndexCheck, Lowering, Packing


class GroupKernel:
    """A kernel for a group, while it is being built: its builder and its buffers."""

    def __init__(self, group: Group, updates: Value | None = None, lanes: int = 1) -> None:
        self.group = group
        self.k = KernelBuilder(group.anchor.op.name if group.anchor else "elementwise", lanes=lanes)
        self.accesses: list[Dim] = []
        """Every index that decided a load, a store or a value, for providers to study."""
        self._packings: dict[Value, Packing] = {}
        self._checks: dict[IndexCheck, int] = {}
        self.buffers: dict[Value, Buffer] = {}
        anchor, self._in_place = group.anchor, updates is not None
        for position, value in enumerate(group.graph.inputs):
            if value is updates and anchor is not None and anchor.inputs.count(value) == 1:
                continue
            dtype, length = value.dtype.stored, value.type.count
            self.buffers[value] = self.k.buffer(f"in{position}", dtype, length, Access.READ)
        result, access = group.output, Access.UPDATE if self._in_place else Access.WRITE
        self.output = self.k.buffer("out", result.dtype.stored, result.type.count, access)

    def packed(self, value: Value, packing: Packing, dtype: DType) -> Buffer:
        """Has a constant input laid out in the provider's own way, so that no site can read it."""
        self._packings[value] = packing
        return self.k.retype(self.buffers.pop(value), dtype, packing.size // dtype.size)

    def site(self, width: int = 1, count: Dim | None = None) -> Site:
        """A site for `width` consecutive positions, of which only the first `count` exist."""
        site = Site(self, width)
        if count is not None and width > 1 and not dims.at_most(width, count):
            site.mask, site.single = site.lanes_below(count), count == 1
        return site

    def sweep(self, start: Dim, stop: Dim, width: int, body: Callable[[Site, Dim], None]) -> None:
        """Calls `body(site, first)` for whole vectors from `start` on, and then for the rest."""
        k, length = self.k, stop - start
        with k.loop(0, length // width, "vector") as vector:
            body(self.site(width), start + vector * width)
        if (rest := length % width) != 0:
            with self.provided(rest - 1):
                body(self.site(width, rest), start + (length // width) * width)

    @contextmanager
    def provided(self, margin: Dim) -> Iterator[None]:
        """A block that runs where `margin` is not negative."""
        if dims.at_most(0, margin):
            yield
            return
        with self.k.when(self.k.index(margin) >= 0):
            yield

    def check(self, node: Node, extent: Dim) -> int:
        check = IndexCheck(self.group.graph.nodes.index(node), extent)
        return self._checks.setdefault(check, len(self._checks))

    def finish(self) -> Lowering:
        inputs = self.group.graph.inputs
        packings = {inputs.index(value): packing for value, packing in self._packings.items()}
        return Lowering(self.k.finish(), tuple(self._checks), packings, self._in_place)


class Site:
    """Implements `trivet.ops.Site`. Adding `lane` to a coordinate makes it `width` coordinates."""

    def __init__(self, kernel: GroupKernel, width: int) -> None:
        self.kernel, self.k, self.width = kernel, kernel.k, width
        self.mask: Expr | None = None
        self.single = False
        """Whether the mask is known to keep only the first position."""
        self.given: dict[Value, Callable[[Index], Expr]] = {}
        """Values that a provider supplies itself."""
        self._lane = Symbol("lane", 0, width - 1)
        self.lane: Dim = self._lane if width > 1 else 0
        self._varying = {self._lane: self.k.constant(range(width), dtypes.i64)}
        self._known: dict[tuple[Value, Index], tuple[Expr, object]] = {}

    def read(self, value: Value, index: Index) -> Expr:
        known = self._known.get((value, index))
        if known is None or not self.k.is_open(known[1]):
            known = self._known[value, index] = self._compute(value, index), self.k.scope
        return known[0]

    def write(self, index: Index, element: Expr, shape: Shape | None = None) -> None:
        """Stores an element of the group's result, which may be indexed as if of another shape."""
        result = self.kernel.group.output
        if result.dtype.is_narrow:
            element = narrow.narrow(self.k, element, result.dtype)
        offset = indices.flatten(index, result.shape if shape is None else shape)
        if self.single:  # LLVM makes a narrowing store with such a mask a store of the wide value
            offset = dims.substitute(offset, {self._lane: 0})
        where = self._address(offset) if self._varies(offset) else offset
        if self.width > 1 and not self._varies(offset):  # the vector has one element
            self.k.store(self.kernel.output, where, self.k.elements(element, 0))
        else:
            self.k.store(
                self.kernel.output, where, self.k.broadcast(element, self.width), self.mask
            )

    def finish(self, index: Index, element: Expr) -> None:
        """Takes the anchor's element at `index` through the epilogue, and stores the result."""
        group = self.kernel.group
        assert group.anchor is not None
        self.given[group.anchor.output] = lambda _: element
        index = destination(group, index)
        self.write(index, self.read(group.output, index))

    def number(self, index: Dim) -> Expr:
        self.kernel.accesses.append(index)
        return self._number(index)

    def position(self, node: Node, found: Expr, extent: Dim) -> Dim:
        k, found, size = self.k, found.cast(dtypes.i64), self.k.index(extent)
        position = k.select(found < 0, found + size, found)
        outside = position.bitcast(dtypes.u64) >= size.bitcast(dtypes.u64)
        if found.width > 1 and self.mask is not None:
            outside &= self.mask
        with k.when(k.any(outside)):
            culprit = k.elements(found, 0)
            for lane in range(1, found.width):
                culprit = k.select(k.elements(outside, lane), k.elements(found, lane), culprit)
            k.fail(self.kernel.check(node, extent), culprit)
        if k.lanes > 1:  # they go on after a failure
            position = k.select(outside, 0, position)
        if found.width == 1:
            return k.bind(position, "position", 0, extent - 1)
        symbol = Symbol(position.name, 0, extent - 1)
        self._varying[symbol] = position
        return symbol

    def where(
        self,
        margins: Sequence[Dim],
        dtype: DType,
        then: Callable[[], Expr],
        otherwise: Callable[[], Expr],
    ) -> Expr:
        self.kernel.accesses += margins
        margins = [margin for margin in margins if not dims.at_most(0, margin)]
        if not margins or any(dims.at_most(margin, -1) for margin in margins):
            return otherwise() if margins else then()
        k, outer = self.k, self.mask
        inside = self._number(margins[0]) >= 0
        for margin in margins[1:]:
            inside &= self._number(margin) >= 0
        result = k.variable(k.constant(0, dtype.computed, self.width))
        if inside.width == 1:
            with k.when(inside):
                result.value = then()
            with k.otherwise():
                result.value = otherwise()
            return result.value
        for chosen, compute in ((inside, then), (~inside, otherwise)):
            self.mask = chosen if outer is None else chosen & outer
            with k.when(k.any(self.mask)):  # a scalar load is safe only if some lane wants it
                result.value = k.select(chosen, compute(), result.value)
        self.mask = outer
        return result.value

    def lanes_below(self, count: Dim) -> Expr:
        lanes = self.k.constant(range(self.width), dtypes.i32)
        return lanes < self.k.index(dims.minimum(count, self.width)).cast(dtypes.i32)

    def _compute(self, value: Value, index: Index) -> Expr:
        if value in self.given:
            return self.given[value](index)
        if value.literal is not None:
            return self._literal(value, index)
        if value.node is not None:
            assert isinstance(value.node.op, Lowered)
            return value.node.op.lower(self, value.node, index)
        buffer, offset = self.kernel.buffers[value], self._offset(index, value)
        loaded = self._load(buffer, offset) if self._varies(offset) else self.k.load(buffer, offset)
        return narrow.widen(self.k, loaded, value.dtype) if value.dtype.is_narrow else loaded

    def _load(self, buffer: Buffer, offset: Dim) -> Expr:
        """Elements in reverse, or up to four apart, are picked from the vectors that span them."""
        k, width, stride = self.k, self.width, dims.slope(offset, self._lane)
        if self.mask is not None or stride not in (-1, 2, 3, 4) or not isinstance(stride, int):
            return k.load(buffer, self._address(offset), width, self.mask)
        if self._varies(first := offset - stride * self._lane):
            return k.load(buffer, self._address(offset), width)
        if stride == -1:
            backwards = k.load(buffer, first - (width - 1), width)
            return k.shuffle(backwards, backwards, range(width)[::-1])
        last = (width - 1) * (stride - 1)  # where the vector starts that ends with the last element
        starts = [min(n * width, last) for n in range(2 if stride == 2 else 4)]
        held = [start + n for start in starts for n in range(width)]
        parts = [k.load(buffer, first + start, width) for start in starts]
        if len(parts) == 4:
            parts = [k.shuffle(parts[n], parts[n + 1], range(2 * width)) for n in (0, 2)]
        return k.shuffle(parts[0], parts[1], [held.index(n * stride) for n in range(width)])

    def _literal(self, value: Value, index: Index) -> Expr:
        dtype = value.dtype.computed
        if (number := uniform(value)) is not None:
            return self.k.constant(number.astype(dtype.numpy).item(), dtype)
        assert value.literal is not None
        position, result = self.number(self._offset(index, value)), self.k.constant(0, dtype)
        for candidate, element in enumerate(value.literal.flat):
            known = self.k.index(element).cast(dtype)
            result = self.k.select(position.equals(candidate), known, result)
        return result

    def _offset(self, index: Index, value: Value) -> Dim:
        self.kernel.accesses.append(indices.flatten(index, value.shape))
        return self.kernel.accesses[-1]

    def _varies(self, index: Dim) -> bool:
        return any(symbol in self._varying for symbol in dims.symbols(index))

    def _address(self, offset: Dim) -> Dim | Expr:
        """The first of consecutive elements, or else each lane's own."""
        first = offset - self._lane
        return self._number(offset) if self._varies(first) else first

    def _number(self, index: Dim) -> Expr:
        if not self._varies(index):
            return self.k.index(index)
        varying = [(m, c) for m, c in dims.terms(index) if any(map(self._varies, m))]
        result = self.k.index(index - dims.total(c * dims.product(m) for m, c in varying))
        for monomial, coefficient in varying:
            term = self.k.index(coefficient)
            for atom in monomial:
                term *= self._atom(atom)
            result += term
        return result

    def _atom(self, atom: Atom) -> Expr:
        if isinstance(atom, Symbol) and atom in self._varying:
            return self._varying[atom]
        if not isinstance(atom, Operation) or not self._varies(atom):
            return self.k.index(atom)
        k, a, b = self.k, self._number(atom.left), self._number(atom.right)
        if atom.name in ("min", "max"):
            return k.apply(atom.name, a, b)
        b = b if b.literal is not None else k.apply("max", b, 1)
        quotient = k.select(a < 0, a - b + 1, a) / b
        return quotient if atom.name == "//" else a - quotient * b


def destination(group: Group, index: Index) -> Index:
    """Where the anchor's element at `index` ends up in the group's result."""
    assert group.anchor is not None
    value = group.anchor.output
    for node in group.graph.nodes:
        if value in node.inputs:
            index = node.op.destination(node, index) if isinstance(node.op, Permutation) else index
            value = node.output
    return index
