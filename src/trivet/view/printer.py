"""Writes a program as text for people."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from trivet.view.program import Instruction, Program, Slot

_SPELLED_OUT = 8


def program(shown: Program) -> Iterator[str]:
    for spec, slot in zip(shown.inputs, shown.input_slots, strict=True):
        yield f"%{slot}: {shown.slots[slot]} = input {spec.name!r}"
    yield from (f"guard {guard}" for guard in shown.guards)
    for step in shown.instructions:
        yield repr(step) + (f"  # {step.origins[0]!r}" if step.origins else "")
        for name, nested in step.programs.items():
            yield f"  {name}:"
            yield from (f"    {line}" for line in program(nested))
    for spec, slot in zip(shown.outputs, shown.output_slots, strict=True):
        yield f"output {spec.name!r} = %{slot}"


def instruction(step: Instruction, outputs: Sequence[Slot]) -> str:
    results = ", ".join(f"%{i}: {x}" for i, x in zip(step.output_slots, outputs, strict=True))
    if step.op == "constant":
        return f"{results} = constant({_elements(step, outputs[0])})"
    plain = [name for name in step.attributes if name not in step.programs]
    arguments = [f"%{slot}" for slot in step.input_slots]
    arguments += [f"{name}={step.attributes[name]!r}" for name in plain]
    return f"{results} = {step.op}({', '.join(arguments)})"


def attribute(item: object) -> str:
    return f"<{item.nbytes} bytes>" if isinstance(item, np.ndarray) else repr(item)


def _elements(step: Instruction, slot: Slot) -> str:
    shape = step.static_output_shape(0)
    if np.prod(shape) > _SPELLED_OUT:
        return "..."
    return str(np.frombuffer(step.attributes["bytes"], slot.dtype).reshape(shape).tolist())
