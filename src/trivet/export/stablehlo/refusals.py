"""Finds all that keeps a program from being StableHLO, to be told in one error."""

from __future__ import annotations

from collections.abc import Iterator

from trivet.errors import UnsupportedError
from trivet.export.stablehlo.rules import RULES, definition
from trivet.export.stablehlo.syntax import is_static
from trivet.view.program import Instruction, Program

_MOST_ORIGINS = 3
_FIXES = {
    "has no lowering to standard ops": "register a lowering, or do without the extension",
    "runs in Python": "keep text, images and containers out of the exported part",
    "gives a size that depends on data": "use a mask of a fixed size instead",
    "has a window of a free size": "give the shapes of the inputs",
    "has no counterpart in StableHLO": "write it with other ops",
}
_EXTENSION, _HOST, _DATA, _WINDOW, _UNKNOWN = _FIXES


def check(program: Program) -> None:
    origins: dict[tuple[str, str], dict[str, None]] = {}
    for step, reason in _obstacles(program):
        name = f" {step.attributes['name']!r}" if "name" in step.attributes else ""
        subject = f"{step.op}{name}" if name else f"op {step.op!r}"
        origins.setdefault((subject, reason), {}).update(dict.fromkeys(step.origins[:1]))
    lines = [f"{subject} {reason}{_where(list(at))}" for (subject, reason), at in origins.items()]
    fixes = [_FIXES[reason] for _, reason in origins]
    if program.guards and _FIXES[_DATA] in fixes:
        fixes.append("if that size follows from a free axis, give the shapes of the inputs")
    for role, specs in (("input", program.inputs), ("output", program.outputs)):
        if others := [spec.name for spec in specs if not spec.is_numeric]:
            lines += [f"{role} {name!r} is not a tensor of numbers" for name in others]
            fixes.append(_FIXES[_HOST])
    if lines:
        listed = "".join(f"\n  - {line}" for line in lines)
        raise UnsupportedError(
            f"this program cannot be written as StableHLO:{listed}\n"
            f"Fix: {'; '.join(dict.fromkeys(fixes))}."
        )


def _obstacles(program: Program) -> Iterator[tuple[Instruction, str]]:
    def are_exact(slots: tuple[int, ...]) -> bool:
        return all(x.kind == "exact" for slot in slots for x in program.slots[slot].extents)

    for step in program.instructions:
        if step.op not in RULES and definition(step) is None:
            yield step, {"extension": _EXTENSION, "host": _HOST}.get(step.op, _UNKNOWN)
        elif are_exact(step.input_slots) and not are_exact(step.output_slots):
            yield step, _DATA
        elif not is_static(step.attributes.get("window_dimensions", ())):
            yield step, _WINDOW
        for nested in step.programs.values():
            yield from _obstacles(nested)


def _where(origins: list[str]) -> str:
    more = f" and {len(origins) - _MOST_ORIGINS} more" if len(origins) > _MOST_ORIGINS else ""
    return f", at {', '.join(map(repr, origins[:_MOST_ORIGINS]))}{more}" if origins else ""
