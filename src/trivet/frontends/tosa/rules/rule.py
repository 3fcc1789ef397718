"""The terms in which an operator's rule is written, and the table of all the rules."""

from __future__ import annotations

import enum
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trivet.frontends.tosa.graph import Block, Operator, Tensor
from trivet.frontends.tosa.levels import Level
from trivet.ir.dtypes import Array

PRO_INT, PRO_FP = "PRO-INT", "PRO-FP"
_OPERAND = re.compile(r"(\w+)([!*]?):(\w+)(?:\[(.*)\]|\((\w+)\))?")


class Severity(enum.Enum):
    ERROR = "error"
    LEVEL = "level"
    ADVISORY = "advisory"
    """It makes the result unpredictable."""
    ELEMENT = "per element"
    """Advisory too, and only a run can tell."""


@dataclass(frozen=True)
class Operand:
    """Written `name:type[axes]` or `name:type(shape)`, with `!` after a constant's name.

    The type is TOSA's or a column of the type table. Axes and shapes of one name must be equal. A
    `*` after the name makes it a list.
    """

    name: str
    type: str
    axes: tuple[str, ...] | None
    shape: str | None
    constant: bool
    many: bool

    @classmethod
    def parse(cls, text: str) -> Operand:
        match = _OPERAND.fullmatch(text)
        assert match is not None, text
        name, mark, type, axes, shape = match.groups()
        listed = None if axes is None else tuple(axes.split(","))
        return cls(name, type, listed, shape, mark == "!", mark == "*")


@dataclass
class Use:
    """An operator with its operands found, as a condition sees it."""

    operator: Operator
    level: Level
    blocks: Mapping[str, Block]
    tensors: dict[str, Tensor] = field(default_factory=dict)
    lists: dict[str, list[Tensor]] = field(default_factory=dict)
    values: dict[str, Array] = field(default_factory=dict)
    """Those of its constant operands that are known."""

    def __getitem__(self, attribute: str) -> Any:
        return self.operator.attributes[attribute]

    def shape(self, operand: str) -> tuple[int, ...]:
        return self.tensors[operand].shape

    def type(self, operand: str) -> str:
        return self.tensors[operand].type

    def numbers(self, operand: str) -> list[int]:
        return list(self.values[operand].reshape(-1).tolist())

    def extremes(self, operand: str) -> tuple[int, int]:
        return int(self.values[operand].min()), int(self.values[operand].max())


Finding = str | bool | None
"""What is the case instead, or True if there is no more to say than that a condition fails."""


@dataclass(frozen=True)
class Condition:
    text: str
    """What must be so."""
    breach: Callable[[Use], Finding] | None
    needs: tuple[str, ...] = ()
    """The constant operands whose values it reads."""
    severity: Severity = Severity.ERROR
    basic: bool = False
    """Whether the conditions after it take it for granted."""


def error(text: str, breach: Callable[[Use], Finding], *needs: str) -> Condition:
    return Condition(text, breach, needs)


def basic(text: str, breach: Callable[[Use], Finding], *needs: str) -> Condition:
    return Condition(text, breach, needs, basic=True)


def limit(text: str, most: str, numbers: Callable[[Use], Iterable[int]], *needs: str) -> Condition:
    """Numbers that may not pass the field of the level that is called `most`."""

    def breach(use: Use) -> Finding:
        found, allowed = max(numbers(use), default=0), getattr(use.level, most)
        return found > allowed and f"it is {found}, and level {use.level.name} allows {allowed}"

    return Condition(f"{text} must be within the level", breach, needs, Severity.LEVEL)


def advisory(text: str, breach: Callable[[Use], Finding], *needs: str) -> Condition:
    return Condition(text, breach, needs, Severity.ADVISORY)


def per_element(text: str) -> Condition:
    return Condition(text, None, severity=Severity.ELEMENT)


def differs(found: Sequence[int], wanted: Sequence[int]) -> Finding:
    return list(found) != list(wanted) and f"it is {list(found)}, not {list(wanted)}"


def outside(numbers: Iterable[int], low: int, high: float = float("inf")) -> Finding:
    return next((f"it holds {n}" for n in numbers if not low <= n <= high), None)


def axis_of(operand: str) -> Condition:
    def breach(use: Use) -> Finding:
        tensor = use.tensors[operand]
        return not 0 <= use["axis"] < tensor.rank and f"it is {use['axis']}, for {tensor}"

    return basic(f"axis must be one of {operand}'s", breach)


def zero_point(name: str) -> Condition:
    def breach(use: Use) -> Finding:
        zero = use.values[name].item()
        return use.type(name) != "int8" and zero != 0 and f"it is {zero}, of {use.type(name)}"

    return error(f"{name} must be 0 unless it is int8", breach, name)


Needs = tuple[frozenset[str], ...]
"""Sets of profiles and extensions, any one of which is enough."""


@dataclass(frozen=True)
class Rule:
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    columns: tuple[str, ...]
    """Of the type table. `acc_type` is that attribute, and the others are operands' types."""
    types: Mapping[tuple[str, ...], Needs]
    conditions: tuple[Condition, ...]


RULES: dict[str, Rule] = {}


def define(names: str, signature: str, types: str, *conditions: Condition) -> None:
    """`types` is a header of columns, then `;` and rows of them as `NEEDS: row, row`.

    In NEEDS, `|` parts alternatives and `&` joins what is needed together.
    """
    inputs, outputs = (tuple(map(Operand.parse, x.split())) for x in signature.split("->"))
    header, *groups = types.split(";")
    table: dict[tuple[str, ...], Needs] = {}
    for needs, _, rows in (group.partition(":") for group in groups):
        ways = tuple(frozenset(map(_spelled, way.split("&"))) for way in needs.strip().split("|"))
        table |= {tuple(row.split()): ways for row in rows.split(",")}
    for name in names.split():
        RULES[name] = Rule(inputs, outputs, tuple(header.split()), table, conditions)


def _spelled(need: str) -> str:
    return f"PRO-{need}" if need in ("INT", "FP") else f"EXT-{need}"


FLOATS = "FP: fp16, fp32; BF16: bf16"
FP8 = "FP8E4M3: fp8e4m3; FP8E5M2: fp8e5m2"
OVERFLOW = per_element("the result must not overflow")
