"""RNN, GRU and LSTM. One product projects the inputs of all steps, and a loop does the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from trivet import ops
from trivet.frontends.onnx.operators.activations import elu, softplus
from trivet.frontends.onnx.operators.control import repeat, tensor
from trivet.frontends.onnx.registry import operator
from trivet.frontends.onnx.values import Item
from trivet.ir import dtypes
from trivet.ir.builder import current
from trivet.ir.dims import Dim
from trivet.ir.graph import InvalidNode, Value
from trivet.ops.contract import check_shape

_Activation = Callable[[Value], Value]
_Step = Callable[..., Sequence[Value]]
"""From one step's projected input and the state, the next state. The hidden one comes first."""

_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "relu": (lambda x: ops.maximum(x, 0), ()),
    "tanh": (ops.tanh, ()),
    "sigmoid": (ops.logistic, ()),
    "affine": (lambda a, b, x: a * x + b, (1.0, 0.0)),
    "leakyrelu": (lambda a, x: ops.select(ops.less(x, 0), a * x, x), (0.01,)),
    "thresholdedrelu": (lambda a, x: ops.select(ops.less(a, x), x, 0), (1.0,)),
    "scaledtanh": (lambda a, b, x: a * ops.tanh(b * x), (1.0, 1.0)),
    "hardsigmoid": (lambda a, b, x: ops.clamp(a * x + b, 0, 1), (0.2, 0.5)),
    "elu": (lambda a, x: elu(x, alpha=a), (1.0,)),
    "softsign": (lambda x: x / (1 + ops.absolute(x)), ()),
    "softplus": (softplus, ()),
}
"""Each function, and the defaults of the alpha and the beta that it takes."""
_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@dataclass(frozen=True)
class _Direction:
    """The weights and functions of one direction. Gates lie side by side along the last axis."""

    number: int
    size: Dim
    recurrent: Value
    input_bias: Value
    recurrent_bias: Value
    activations: Sequence[_Activation]
    clip: float | None

    def gates(self, x: Value, first: int, count: int = 1) -> Value:
        return ops.narrow(x, x.rank - 1, first * self.size, count * self.size)

    def activate(self, which: int, x: Value) -> Value:
        clipped = x if self.clip is None else ops.clamp(x, -self.clip, self.clip)
        return self.activations[which](clipped)


_Cell = Callable[[_Direction], tuple[Value, _Step]]
"""Gives the bias to add to the projected inputs, and the step."""


@operator("RNN")
def rnn(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    def cell(d: _Direction) -> tuple[Value, _Step]:
        def step(x: Value, h: Value) -> list[Value]:
            return [d.activate(0, ops.dot(h, d.recurrent) + x)]

        return d.input_bias + d.recurrent_bias, step

    return _layer(cell, 1, ["Tanh"], x, w, r, bias, lengths, [hidden], **attributes)


@operator("GRU")
def gru(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> list[Value]:
    def cell(d: _Direction) -> tuple[Value, _Step]:
        first, last = d.gates(d.recurrent, 0, 2), d.gates(d.recurrent, 2)

        def step(x: Value, h: Value) -> list[Value]:
            if linear_before_reset:
                mixed = ops.dot(h, d.recurrent) + d.recurrent_bias
            else:
                mixed = ops.dot(h, first)
            update, reset = (d.activate(0, d.gates(mixed, n) + d.gates(x, n)) for n in (0, 1))
            recalled = (
                reset * d.gates(mixed, 2) if linear_before_reset else ops.dot(reset * h, last)
            )
            return [(1 - update) * d.activate(1, recalled + d.gates(x, 2)) + update * h]

        return d.input_bias if linear_before_reset else d.input_bias + d.recurrent_bias, step

    return _layer(cell, 3, ["Sigmoid", "Tanh"], x, w, r, bias, lengths, [hidden], **attributes)


@operator("LSTM")
def lstm(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    hidden: Value | None = None,
    memory: Value | None = None,
    peepholes: Value | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> list[Value]:
    def cell(d: _Direction) -> tuple[Value, _Step]:
        if peepholes is not None:
            check_shape(peepholes.shape, (r.shape[0], 3 * d.size), "its input P")
        peeps = None if peepholes is None else _part(peepholes, d.number)

        def step(x: Value, h: Value, c: Value) -> list[Value]:
            mixed = ops.dot(h, d.recurrent) + x

            def gate(n: int, seen: Value) -> Value:
                total = d.gates(mixed, n)
                return d.activate(0, total if peeps is None else total + d.gates(peeps, n) * seen)

            admit = gate(0, c)
            keep = 1 - admit if input_forget else gate(2, c)
            c = keep * c + admit * d.activate(1, d.gates(mixed, 3))
            return [gate(1, c) * d.activations[2](c), c]

        return d.input_bias + d.recurrent_bias, step

    usual = ["Sigmoid", "Tanh", "Tanh"]
    return _layer(cell, 4, usual, x, w, r, bias, lengths, [hidden, memory], **attributes)


def _layer(
    cell: _Cell,
    gates: int,
    usual: Sequence[str],
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None,
    lengths: Value | None,
    initial: Sequence[Value | None],
    *,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Value]:
    """The hidden state of every step, and then the last value of each state."""
    if direction not in _BACKWARDS:
        raise InvalidNode(f"its direction is {direction!r}, but must be one of {[*_BACKWARDS]}")
    if x.rank != 3 or not x.dtype.is_float or layout not in (0, 1):
        raise InvalidNode(f"its input is {x.type} in layout {layout}, but must be 3 axes of floats")
    count, x = len(_BACKWARDS[direction]), ops.move_axis(x, layout, 0)
    (steps, batch, width), size = x.shape, r.shape[-1] if hidden_size is None else hidden_size
    bias = ops.full((count, 2 * gates * size), 0, x.dtype) if bias is None else bias
    states = [
        ops.full((count, batch, size), 0, x.dtype) if s is None else ops.move_axis(s, layout, 0)
        for s in initial
    ]
    check_shape(w.shape, (count, gates * size, width), "its input W")
    check_shape(r.shape, (count, gates * size, size), "its input R")
    check_shape(bias.shape, (count, 2 * gates * size), "its input B")
    for state in states:
        check_shape(state.shape, (count, batch, size), "an initial state")
    if lengths is not None:
        check_shape(lengths.shape, (batch,), "its sequence_lens")
        lengths = _at_most(ops.convert(lengths, dtypes.i64), steps)
    names = activations or [*usual] * count
    if len(names) not in (count * len(usual), 2 * len(usual)):
        raise InvalidNode(f"it has {len(names)} activations, but must have {count * len(usual)}")
    parameters = iter(activation_alpha), iter(activation_beta)
    functions = [_activation(name, parameters) for name in names]

    results = []
    for n, backwards in enumerate(_BACKWARDS[direction]):
        inward, recurrent = (ops.transpose(_part(z, n), (1, 0)) for z in (w, r))
        biases = (ops.narrow(_part(bias, n), 0, at * gates * size, gates * size) for at in (0, 1))
        own = functions[n * len(usual) :]
        offset, step = cell(_Direction(n, size, recurrent, next(biases), next(biases), own, clip))
        projected = ops.dot(ops.convert(x, x.dtype.computed), inward) + offset
        results.append(_sweep(step, projected, [_part(s, n) for s in states], lengths, backwards))
    every, *last = zip(*results, strict=True)
    stacks = [ops.move_axis(_stack(every, 1), 2, 0) if layout else _stack(every, 1)]
    return [ops.convert(y, x.dtype) for y in stacks + [_stack(s, layout) for s in last]]


def _sweep(
    step: _Step, projected: Value, first: Sequence[Value], lengths: Value | None, backwards: bool
) -> list[Value]:
    """One direction. Past its length, a row keeps its state and gives zeros."""
    steps = projected.shape[0]

    def where_reached(time: Value, then: Value, otherwise: Value | float) -> Value:
        if lengths is None:
            return then
        return ops.select(ops.broadcast(ops.less(time, lengths), then.shape, [0]), then, otherwise)

    def turn(number: Value, items: Sequence[Item]) -> tuple[Value, list[Value], list[Value]]:
        time = current().dims(steps - 1) - number if backwards else number
        before = [tensor(item) for item in items]
        after = step(ops.take(projected, time, 0), *before)
        state = [where_reached(time, *pair) for pair in zip(after, before, strict=True)]
        return ops.constant(True), state, [where_reached(time, state[0], 0)]

    zero = ops.constant(0, dtypes.i64)
    if steps == 1:
        _, last, only = turn(zero, first)
        every = _stack(only, 0)
    else:
        *last, every = map(tensor, repeat(current().dims(steps), ops.constant(True), turn, first))
        if backwards:
            every = ops.slice(every, (steps - 1, 0, 0), (steps, *every.shape[1:]), (-1, 1, 1))
    return [every, *(where_reached(zero, state, 0) for state in last)]


def _activation(name: str, parameters: Sequence[Iterator[float]]) -> _Activation:
    """Takes the next alpha and the next beta, if the function has them."""
    if name.lower() not in _ACTIVATIONS:
        raise InvalidNode(f"its activation {name!r} is not one of {', '.join(_ACTIVATIONS)}")
    function, defaults = _ACTIVATIONS[name.lower()]
    pairs = zip(parameters, defaults, strict=False)
    return partial(function, *(next(given, default) for given, default in pairs))


def _at_most(lengths: Value, steps: Dim) -> Value:
    """The same lengths, by way of a lookup that fails the run for any outside of 0 to `steps`."""
    beyond = ops.select(ops.less(lengths, 0), lengths - current().dims(steps + 1), lengths)
    return ops.take(ops.iota(steps + 1), beyond, 0)


def _part(x: Value, direction: int) -> Value:
    return ops.convert(ops.reshape(ops.narrow(x, 0, direction, 1), x.shape[1:]), x.dtype.computed)


def _stack(parts: Sequence[Value], axis: int) -> Value:
    return ops.concat([ops.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)
