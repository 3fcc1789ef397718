"""The table of what to write for each op, and the walk over a program that uses it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from trivet.export.stablehlo.syntax import DType
from trivet.export.stablehlo.writer import Shape, Tensor, Type, Writer
from trivet.view.program import Instruction, Program

Rule = Callable[..., Tensor | Sequence[Tensor]]
"""Takes a `Step` and the operands, and gives the results."""
_R = TypeVar("_R", bound=Rule)

RULES: dict[str, Rule] = {}


@dataclass(frozen=True)
class Step:
    """An instruction that is being written."""

    writer: Writer
    instruction: Instruction
    types: Sequence[Type]

    @property
    def dtype(self) -> DType:
        return self.types[0][0]

    @property
    def shape(self) -> Shape:
        return self.types[0][1]

    def __getitem__(self, attribute: str) -> Any:
        return self.instruction.attributes[attribute]

    def op(self, name: str, *operands: Tensor, **attributes: Any) -> Tensor:
        """Writes an op that gives the instruction's result."""
        return self.writer.op(name, operands, self.types[0], **attributes)


def rule(*ops: str) -> Callable[[_R], _R]:
    def register(function: _R) -> _R:
        RULES.update(dict.fromkeys(ops, function))
        return function

    return register


def definition(instruction: Instruction) -> Program | None:
    """What a composite or an extension is in other ops. It needs no rule of its own."""
    programs = instruction.programs
    return programs.get("decomposition") or programs.get("lowering")


def types_of(program: Program, slots: Sequence[int]) -> list[Type]:
    return [(program.slots[slot].dtype, program.slots[slot].shape) for slot in slots]


def inline(writer: Writer, program: Program, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Writes a program's instructions, and gives its outputs."""
    values = dict(zip(program.input_slots, inputs, strict=True))
    for instruction in program.instructions:
        types = types_of(program, instruction.output_slots)
        operands = [values[slot] for slot in instruction.input_slots]
        results: Tensor | Sequence[Tensor]
        if all(0 in shape for _, shape in types):  # many ops refuse to give nothing
            results = [writer.full(type, 0) for type in types]
        elif (defined := definition(instruction)) is not None:
            results = inline(writer, defined, operands)
        else:
            results = RULES[instruction.op](Step(writer, instruction, types), *operands)
        listed = [results] if isinstance(results, Tensor) else results
        values.update(zip(instruction.output_slots, listed, strict=True))
    return [values[slot] for slot in program.output_slots]
