"""Matches an operator's operands to its signature: their number, ranks, sizes and types."""

from __future__ import annotations

from collections.abc import Sequence

from trivet.frontends.tosa.graph import SHAPE, Block, Tensor
from trivet.frontends.tosa.report import MALFORMED, WRONG_SHAPE, WRONG_TYPE
from trivet.frontends.tosa.rules.rule import Operand, Rule, Use


class Mismatch(Exception):
    def __init__(self, kind: str, value: str, what: str) -> None:
        super().__init__(what)
        self.kind, self.value = kind, value


def bind(rule: Rule, use: Use, block: Block) -> None:
    """Fills in the use's tensors and lists."""
    operator = use.operator
    sides = ("input", rule.inputs, operator.inputs), ("output", rule.outputs, operator.outputs)
    for side, operands, names in sides:
        single = [operand for operand in operands if not operand.many]
        if len(names) < len(single) or len(single) == len(operands) < len(names):
            wanted = ", ".join(operand.name for operand in operands) or "none"
            raise Mismatch(
                MALFORMED, operator.label, f"it has {len(names)} {side}s, but takes {wanted}"
            )
        tensors = [block.tensors[name] for name in names]
        use.tensors |= {operand.name: x for operand, x in zip(single, tensors, strict=False)}
        use.lists |= {operand.name: tensors[len(single) :] for operand in operands if operand.many}
    _check_shapes(_pairs(rule, use))


def type_row(rule: Rule, use: Use) -> tuple[str, ...]:
    """The row of the type table that it is."""
    chosen: dict[str, Tensor] = {}
    for operand, tensor in _pairs(rule, use):
        if operand.type in rule.columns:
            first = chosen.setdefault(operand.type, tensor)
            fits, wanted = first.type == tensor.type, f"have the type of {first}"
        elif operand.type == "any":
            fits, wanted = tensor.type != SHAPE, "be a tensor"
        else:
            fits, wanted = tensor.type == operand.type, f"be {operand.type}"
        if not fits:
            raise Mismatch(
                WRONG_TYPE, tensor.name, f"{operand.name} is {tensor}, but must {wanted}"
            )
    row = tuple(chosen[x].type if x in chosen else use[x] for x in rule.columns)
    if row not in rule.types:
        raise Mismatch(
            WRONG_TYPE,
            next(iter(chosen.values())).name,
            f"{_spelled(rule.columns)} is {_spelled(row)}, but must be one of "
            f"{', '.join(_spelled(row) for row in rule.types)}",
        )
    return row


def _spelled(row: Sequence[str]) -> str:
    if list(row) == ["T"]:
        return "its type"
    return row[0] if len(row) == 1 else f"({', '.join(row)})"


def _pairs(rule: Rule, use: Use) -> list[tuple[Operand, Tensor]]:
    return [
        (operand, tensor)
        for operand in rule.inputs + rule.outputs
        for tensor in (use.lists[operand.name] if operand.many else [use.tensors[operand.name]])
    ]


def _check_shapes(pairs: Sequence[tuple[Operand, Tensor]]) -> None:
    sizes: dict[str, tuple[int, Tensor]] = {}
    shapes: dict[str, Tensor] = {}

    def unmet(operand: Operand, tensor: Tensor) -> str | None:
        if operand.shape:
            first = shapes.setdefault(operand.shape, tensor)
            return None if first.shape == tensor.shape else f"have the shape of {first}"
        if operand.axes is None:
            return None
        form = f"be [{', '.join(operand.axes)}]"
        if tensor.rank != len(operand.axes):
            return form
        for axis, size in zip(operand.axes, tensor.shape, strict=True):
            if axis.isdigit() and size != int(axis):
                return form
            known, first = sizes.setdefault(axis, (size, tensor))
            if known != size:
                return f"{form}, where {axis} is {known} as in {first}"
        return None

    for operand, tensor in pairs:
        if must := unmet(operand, tensor):
            raise Mismatch(WRONG_SHAPE, tensor.name, f"{operand.name} is {tensor}, but must {must}")
