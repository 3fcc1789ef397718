"""Branches and loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

from trivet import ops
from trivet.errors import UnsupportedError
from trivet.frontends.onnx.context import context
from trivet.frontends.onnx.declarations import hinted
from trivet.frontends.onnx.problems import Reported
from trivet.frontends.onnx.registry import Takes, operator
from trivet.frontends.onnx.scopes import Subgraph
from trivet.frontends.onnx.values import (
    Item,
    Mismatch,
    Strings,
    TensorList,
    carried,
    carrier,
    describe,
    either,
)
from trivet.ir import dims, dtypes
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import InvalidNode, Value
from trivet.ir.known import is_foreseeable, known
from trivet.runtime.executable import TensorSpec

Body = Callable[[Value, Sequence[Item]], tuple[Value, Sequence[Item], Sequence[Item]]]
"""From the turn and the state: whether to go on, the next state, and the tensors to collect."""


def tensor(item: Item) -> Value:
    if not isinstance(item, Value | Strings):
        raise InvalidNode(f"it needs a tensor where it has {describe(item)}")
    return carrier(item)


@operator("If", takes=Takes.ITEMS)
def branch(flag: Item, *, then_branch: Subgraph, else_branch: Subgraph) -> Sequence[Item]:
    """One graph holds both branches if it can. Otherwise the model is specialized on the flag.

    Where data decide, and one branch cannot take its sizes, a run that takes that branch fails.
    """
    flag = ops.reshape(tensor(flag), ())
    if flag.dtype is not dtypes.boolean:
        raise InvalidNode(f"its condition is {flag.dtype}, but must be bool")
    if len(then_branch.proto.output) != len(else_branch.proto.output):
        raise InvalidNode("its two branches have different numbers of outputs")
    if flag.array is not None:
        return then_branch() if flag.array else else_branch()
    first: list[Item] = []
    try:
        return _both(flag, then_branch, else_branch, first)
    except (Mismatch, Reported) as obstacle:
        if isinstance(obstacle, Reported) and not obstacle.problems.circumstantial:
            raise
        misfit = obstacle.problems.misfit if isinstance(obstacle, Reported) else None
        taken = _settled(flag) if misfit is None or is_foreseeable(flag) else None
        if taken is None:
            if misfit is None:
                raise
            taken = bool(first)
            _insist(flag, taken, misfit)
    return then_branch() if taken else else_branch()


def _settled(flag: Value) -> bool | None:
    try:
        return bool(known(flag, "a condition"))
    except UnsupportedError:
        return None


def _insist(flag: Value, wanted: bool, misfit: str) -> None:
    """Fails the runs that would enter a graph which cannot take its sizes, and only those."""
    subject = f"a graph cannot run ({misfit}), and its condition"
    current().require(ops.bind(ops.convert(flag, dtypes.i64)), "==", int(wanted), subject)


def _both(flag: Value, then: Subgraph, otherwise: Subgraph, first: list[Item]) -> list[Item]:
    """Leaves the results of `then` in `first`, if it gets that far."""
    kinds: list[Item] = []

    def build_then() -> list[Value]:
        first.extend(then())
        return list(map(carrier, first))

    def build_otherwise() -> list[Value]:
        second = otherwise()
        kinds.extend(map(either, first, second))
        for a, b in zip(first, second, strict=True):
            if isinstance(a, Value | Strings) and carrier(a).rank != carrier(b).rank:
                raise Mismatch("branches whose results differ in rank, and a condition on data")
        return list(map(carrier, second))

    values = ops.cond(flag, build_then, build_otherwise)
    return list(map(carried, kinds, values))


@operator("Loop", takes=Takes.ITEMS)
def loop(
    limit: Item | None = None, flag: Item | None = None, *state: Item, body: Subgraph
) -> Sequence[Item]:
    if len(body.proto.output) <= len(state):
        raise InvalidNode(f"its body must have at least {len(state) + 1} outputs")
    true = ops.constant(True)

    def turn(number: Value, items: Sequence[Item]) -> tuple[Value, Sequence[Item], Sequence[Item]]:
        # The body runs only while its condition holds, so it can be told as much.
        again, *results = body(number, true, *items)
        # Exporters write `break` in a counted loop this way, though the standard would ignore it.
        return ops.reshape(tensor(again), ()), results[: len(state)], results[len(state) :]

    first = true if flag is None else ops.reshape(tensor(flag), ())
    count = None if limit is None else ops.reshape(tensor(limit), ())
    try:
        return repeat(count, first, turn, state)
    except Reported as obstacle:
        sizes, misfit = current().sizes, obstacle.problems.misfit
        stacks = [hinted(declared) for declared in body.proto.output[len(state) + 1 :]]
        typed = all(spec.is_numeric and spec.shape is not None for spec in stacks)
        if misfit is None or not typed or sizes is None or sizes.shapes is None:
            raise
    # The body cannot take this call's sizes, which is no fault if it never runs.
    _insist(_within(first, ops.constant(0, dtypes.i64), count), False, misfit)
    return [*state, *map(_no_turns, stacks)]


def _no_turns(spec: TensorSpec) -> Value:
    shape = [size if isinstance(size, int) else 0 for size in spec.shape or ()]
    return ops.full((0, *shape), 0, dtypes.from_numpy(spec.dtype))


@operator("Scan", since=9, takes=Takes.ITEMS)
def scan(
    *operands: Item,
    body: Callable[..., Sequence[Item]],
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> Sequence[Item]:
    count = len(operands) - num_scan_inputs
    if not 0 <= count < len(operands):
        raise InvalidNode(f"num_scan_inputs is {num_scan_inputs}, of {len(operands)} inputs")
    state, scanned = operands[:count], operands[count:]
    axes, backwards = (
        scan_input_axes or [0] * len(scanned),
        scan_input_directions or [0] * len(scanned),
    )
    rows = [
        _reversed(ops.move_axis(tensor(item), axis, 0), back)
        for item, axis, back in zip(scanned, axes, backwards, strict=True)
    ]
    for row in rows[1:]:
        current().require(row.shape[0], "==", rows[0].shape[0], "the length of a scanned input")

    def turn(number: Value, items: Sequence[Item]) -> tuple[Value, Sequence[Item], Sequence[Item]]:
        elements = (
            carried(x, ops.take(row, number, 0)) for x, row in zip(scanned, rows, strict=True)
        )
        results = body(*items, *elements)
        return ops.constant(True), results[:count], results[count:]

    results = repeat(current().dims(rows[0].shape[0]), ops.constant(True), turn, state)
    collected = results[count:]
    axes, backwards = (
        scan_output_axes or [0] * len(collected),
        scan_output_directions or [0] * len(collected),
    )
    return results[:count] + [
        carried(item, ops.move_axis(_reversed(carrier(item), back), 0, axis))
        for item, axis, back in zip(collected, axes, backwards, strict=True)
    ]


@operator("Scan", since=8, takes=Takes.ITEMS)
def scan_of_a_batch(
    lengths: Item | None,
    *operands: Item,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> Sequence[Item]:
    if lengths is not None:
        raise UnsupportedError("sequence_lens")

    def one_row(*row: Item) -> Sequence[Item]:
        return scan(
            *row, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )

    return scan(*operands, body=one_row, num_scan_inputs=len(operands))


def repeat(limit: Value | None, flag: Value, body: Body, state: Sequence[Item] = ()) -> list[Item]:
    """The last state, and then each collected tensor with a new first axis for the turns."""
    if limit is not None and limit.dtype is not dtypes.i64:
        raise InvalidNode(f"its trip count is {limit.dtype}, but must be i64")
    kinds, collectors = list(state), list[_Collector]()

    def step(number: Value, *values: Value) -> list[Value]:
        with context().in_loop(number):
            again, after, collected = body(number, list(map(carried, kinds, values)))
        if len(after) != len(state):
            raise InvalidNode(f"its body gives {len(after)} states, but takes {len(state)}")
        if any(carrier(y).rank != x.rank for x, y in zip(values, after, strict=False)):
            raise UnsupportedError("a state whose rank changes")
        before, kinds[:] = list(map(_is_blank, kinds)), map(either, kinds, after)
        if before != list(map(_is_blank, kinds)):
            raise _Filled
        counted = all(x.array is not None and x.array.all() for x in (flag, again))
        collectors[:] = [_Collector(x, limit if counted else None) for x in collected]
        more = [value for collector in collectors for value in collector.step(number)]
        return [_within(again, number + 1, limit), number + 1, *map(carrier, after), *more]

    zero = ops.constant(0, dtypes.i64)
    enters, first = _within(flag, zero, limit), list(map(carrier, state))
    while True:
        with suppress(_Filled):
            turns, *finals = ops.while_loop(enters, step, zero, *first)
            break
    rest = iter(finals[len(state) :])
    stacks = [collector.finish(turns, rest.__next__) for collector in collectors]
    return [*map(carried, kinds, finals), *stacks]


class _Filled(Exception):
    """The body was built for an empty sequence, but later turns get one that holds tensors."""


def _is_blank(item: Item) -> bool:
    return isinstance(item, TensorList) and item.rank is None


class _Collector:
    """Stacks one tensor of each turn.

    Where the number of turns and the tensor's shape are known before the loop, each turn fills its
    place. Otherwise each appends to a vector, which it copies.
    """

    def __init__(self, item: Item, count: Value | None) -> None:
        self._item, self._value, self._count = item, tensor(item), count
        outside = ops.while_loop.symbols_outside()
        self._steady = all(outside(symbol) for symbol in dims.symbols(*self._value.shape))
        self._in_place = count is not None and self._steady

    def step(self, number: Value) -> list[Value]:
        value, carries = self._value, ops.while_loop.carries
        if self._in_place:
            stack = carries(lambda: ops.full((self._turns(), *value.shape), 0, value.dtype))
            row = ops.reshape(value, (1, *value.shape))
            return [ops.update(stack, row, (ops.bind(number), *[0] * value.rank))]
        flat = carries(lambda: ops.full((0,), 0, value.dtype), grows=True)
        longer = ops.concat([flat, ops.reshape(value, (value.type.count,))], 0)
        if self._steady:
            return [longer]
        shape, seen = (
            current().dims(value.shape),
            carries(lambda: ops.full((value.rank,), 0, dtypes.i64)),
        )
        changed = ops.convert(ops.not_equal(shape, seen), dtypes.i64) * ops.minimum(number, 1)
        changes = ops.bind(ops.reduce(changed, ops.SUM, [0]))
        current().require(changes, "<=", 0, "the number of axes of a scan output that change size")
        return [longer, shape]

    def finish(self, turns: Value, take: Callable[[], Value]) -> Item:
        stack, shape = take(), self._value.shape
        if not self._steady:
            found = take()
            shape = tuple(ops.bind(ops.narrow(found, 0, axis, 1)) for axis in range(len(shape)))
        return carried(
            self._item, stack if self._in_place else ops.reshape(stack, (ops.bind(turns), *shape))
        )

    def _turns(self) -> Dim:
        count = self._count
        assert count is not None
        return current().remembered(count, lambda: ops.bind(ops.maximum(count, 0)))


def _within(flag: Value, number: Value, limit: Value | None) -> Value:
    return flag if limit is None else ops.bit_and(flag, ops.less(number, limit))


def _reversed(x: Value, wanted: int) -> Value:
    if not wanted:
        return x
    rest = x.rank - 1
    return ops.slice(x, (x.shape[0] - 1, *[0] * rest), x.shape, (-1, *[1] * rest))
