"""`trivet.to_stablehlo`: the module, its function `main`, and the checks on free axes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from trivet.errors import InputError
from trivet.export.stablehlo import control, indexing, refusals, syntax  # noqa: F401 (their rules)
from trivet.export.stablehlo.rules import inline, types_of
from trivet.export.stablehlo.writer import I64, Tensor, Writer, names, types
from trivet.view.program import Program
from trivet.view.shapes import InputShapes
from trivet.view.sizes import Size

HEADING = "module @trivet {"


def to_stablehlo(program: Program, shapes: InputShapes | None = None) -> str:
    """The program as StableHLO text, whose public function `main` has its inputs and outputs.

    Free axes become dynamic ones, which XLA compiles only after shape refinement. `shapes` fixes
    them instead, as `Program.with_shapes` does.

    Raises:
        UnsupportedError: It names every op that StableHLO cannot express.
        InputError: The program cannot take these shapes.
    """
    if not isinstance(program, Program):
        raise InputError(
            f"to_stablehlo takes a Program, not a {type(program).__name__}.\n"
            f"Fix: pass model.program, or what trivet.trace gives."
        )
    program = program if shapes is None else program.with_shapes(shapes)
    refusals.check(program)
    writer = Writer()
    inputs = list(map(writer.value, types_of(program, program.input_slots)))
    _read_free_axes(writer, program, inputs)
    outputs = inline(writer, program, inputs)
    arguments = (
        f"{x.name}: {_named(x, s.name)}" for x, s in zip(inputs, program.inputs, strict=True)
    )
    results = (_named(y, spec.name) for y, spec in zip(outputs, program.outputs, strict=True))
    return "\n".join(
        [
            HEADING,
            f"  func.func public @main({', '.join(arguments)}) -> ({', '.join(results)}) {{",
            *(f"    {line}" for line in writer.lines),
            f'    "func.return"({names(outputs)}) : ({types(outputs)}) -> ()',
            "  }\n}\n",
        ]
    )


def _named(x: Tensor, name: str) -> str:
    return f"{types([x])} {{trivet.name = {syntax.string(name)}}}"


def _read_free_axes(writer: Writer, program: Program, inputs: Sequence[Tensor]) -> None:
    """The first axis that is a symbol gives its value. All else is checked by shape refinement."""
    undefined: set[str] = set()
    axes = []
    for x, spec in zip(inputs, program.inputs, strict=True):
        for axis, size in enumerate(x.shape):
            if isinstance(size, Size):
                undefined |= size.symbols
                found = writer.op(
                    "get_dimension_size", [x], (np.dtype("int32"), ()), dimension=axis
                )
                axes.append((size, found.convert(I64), f"axis {axis} of input {spec.name!r}"))
    others = []
    for size, found, subject in axes:
        if size.name in undefined:
            undefined.remove(size.name)
            writer.define(size, found)
        else:
            others.append((size, found, subject))
    for size, found, subject in others:
        _assert(found.compare("EQ", writer.size(size)), f"{subject} must be {size}")
    for guard in program.guards:
        direction = "EQ" if guard.relation == "==" else "LE"
        holds = writer.size(guard.left).compare(direction, writer.size(guard.right))
        _assert(holds, f"this export is for shapes with {guard}")


def _assert(holds: Tensor, message: str) -> None:
    holds.writer.ops(
        "custom_call",
        [holds],
        [],
        call_target_name=syntax.string("shape_assertion"),
        has_side_effect=True,
        error_message=syntax.string(message.replace("{", "(").replace("}", ")")),  # it is a format
    )
