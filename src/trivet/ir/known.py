"""Finds the elements of a value that decides a graph's structure, by specializing on the call."""

from __future__ import annotations

import numpy as np

from trivet.errors import UnsupportedError
from trivet.ir import constants, dims
from trivet.ir.builder import current
from trivet.ir.dims import Dim, Symbol
from trivet.ir.dtypes import Array
from trivet.ir.graph import Node, Role, Value, map_dims
from trivet.ir.sizes import MOST_PINNED

_MOST_ELEMENTS = 1 << 16


def known(value: Value, subject: str) -> Array:
    """A value's elements. The small inputs and the sizes that they follow from become guards.

    Raises `NeedsCall` if there is no call to take those from, and `UnsupportedError` if the value
    follows from tensor data, which is never compiled in.
    """
    builder = current()
    found: dict[Value, Array] = {}
    pending = [value]
    while pending:
        at = pending[-1]
        operands = at.node.inputs if at.node else builder.sources(at)
        if at.node and at.node.op.role is Role.CONTROL:
            raise UnsupportedError(f"{subject} that a branch, a loop or a sequence computes")
        if missing := [operand for operand in operands if operand not in found]:
            pending += missing
            continue
        pending.pop()
        arrays = [found[operand] for operand in operands]
        if at.node is not None:
            found[at] = _evaluate(at.node, arrays, subject)
        elif at.literal is not None:
            found[at] = at.literal
        else:
            found[at] = arrays[0] if arrays else builder.pin_input(at, subject)
    return _plain(found[value], value, subject)


def pinned(size: Dim, subject: str) -> int:
    """A size as a plain number, in the same way. It may be one that is found at run time."""
    return current().pin(_foreseen(size, subject), subject)


def is_foreseeable(subject: Dim | Value) -> bool:
    """Whether a size or a value follows from shapes and from inputs that are surely small."""
    builder = current()
    assert builder.sizes is not None
    sizes = builder.sizes
    pending: list[Value | Dim] = [subject]
    seen: set[Value | Dim] = set()
    while pending:
        if (at := pending.pop()) in seen:
            continue
        seen.add(at)
        if not isinstance(at, Value):
            late = [symbol for symbol in dims.symbols(at) if not sizes.known_before_run(symbol)]
            if any(symbol not in sizes.definitions for symbol in late):
                return False
            pending += [sizes.definitions[symbol] for symbol in late]
        elif at.node is not None and at.node.op.role is not Role.CONTROL:
            pending += at.node.inputs
        elif outer := builder.sources(at):
            pending += outer
        elif at.literal is None and not (
            at in sizes.input_names and dims.at_most(at.type.count, MOST_PINNED)
        ):
            return False
    return True


def _foreseen(size: Dim, subject: str) -> Dim:
    """A size in terms of the free axes alone, as far as it follows from them and small inputs."""
    sizes = current().sizes
    assert sizes is not None
    found: dict[Symbol, Dim] = {}
    for symbol in dims.in_order(dims.symbols(size) & sizes.definitions.keys()):
        given = sizes.definitions[symbol]
        found[symbol] = (
            known(given, subject).item() if isinstance(given, Value) else _foreseen(given, subject)
        )
    return dims.substitute(size, found)


def _evaluate(node: Node, arrays: list[Array], subject: str) -> Array:
    def pin(size: Dim) -> int:
        return pinned(size, subject)

    if pin(node.output.type.count) > _MOST_ELEMENTS:
        raise UnsupportedError(f"{subject} that depends on a large tensor")
    attributes = map_dims(node.attributes, pin)
    if any(array.dtype == object for array in arrays):
        # Staying symbolic for as long as possible leaves guards that more calls pass.
        objects = [array.astype(object) for array in arrays]
        if node.op.name in _COMPARISONS:
            return np.asarray(np.frompyfunc(_COMPARISONS[node.op.name], 2, 1)(*objects), bool)
        if (folded := node.op.evaluate_dims(*objects, **attributes)) is not None:
            return np.asarray(constants.of_dims(folded, node.output.dtype).literal)
    plain = [_plain(*pair, subject) for pair in zip(arrays, node.inputs, strict=True)]
    with np.errstate(all="ignore"):
        return np.asarray(node.op.evaluate(*plain, **attributes), node.output.dtype.numpy)


def _plain(array: Array, value: Value, subject: str) -> Array:
    if array.dtype != object:
        return array
    numbers = [pinned(element, subject) for element in array.flat]
    return np.array(numbers).astype(value.dtype.numpy).reshape(array.shape)


def _at_most(a: Dim, b: Dim) -> bool:
    builder, subject = current(), "a comparison of sizes"
    a, b = _foreseen(a, subject), _foreseen(b, subject)
    builder.need_call(subject, a - b)
    return bool(builder.decide(a, b, usually=True))


_COMPARISONS = {
    "equal": lambda a, b: _at_most(a, b) and _at_most(b, a),
    "not_equal": lambda a, b: not (_at_most(a, b) and _at_most(b, a)),
    "less": lambda a, b: _at_most(a + 1, b),
    "less_equal": _at_most,
}
