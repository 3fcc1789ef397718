"""Matches an operator's operands to its signature: their number, ranks, sizes and types."""

from __future__ import annotations

from collections.abc import Sequence

from trivet.frontends.tosa.graph import SHAPE, Block, Tensor
from trivet.frontends.tosa.rules.rule import Operand, Rule, Use
from trivet.frontends.tosa.structure import MALFORMED

_WRONG_TYPE, _WRONG_SHAPE = "invalid_type", "invalid_shape"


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
                _WRONG_TYPE, tensor.name, f"{operand.name} is {tensor}, but must {wanted}"
            )
    row = tuple(chosen[x].type if x in chosen else use[x] for x in rule.columns)
    if row not in rule.types:
        raise Mismatch(
            _WRONG_TYPE,
            next(iter(chosen.values())).name,
            f"{spelled(rule, rule.columns)} is {spelled(rule, row)}, but must be one of "
            f"{', '.join(spelled(rule, row) for row in rule.types)}",
        )
    return row


def spelled(rule: Rule, row: Sequence[str]) -> str:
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
    for operand, tensor in pairs:

        def refuse(wanted: str, operand: Operand = operand, tensor: Tensor = tensor) -> Mismatch:
            return Mismatch(_WRONG_SHAPE, tensor.name, f"{operand.name} is {tensor}, but {wanted}")

        if (
            operand.shape
            and (first := shapes.setdefault(operand.shape, tensor)).shape != tensor.shape
        ):
            raise refuse(f"must have the shape of {first}")
        if operand.axes is None:
            continue
        form = f"[{', '.join(operand.axes)}]"
        if tensor.rank != len(operand.axes):
            raise refuse(f"must be {form}")
        for axis, size in zip(operand.axes, tensor.shape, strict=True):
            if axis.isdigit() and size != int(axis):
                raise refuse(f"must be {form}")
            known, first = sizes.setdefault(axis, (size, tensor))
            if known != size:
                raise refuse(f"must be {form}, where {axis} is {known} as in {first}")
