"""Lists what TOSA asks of each operator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from trivet.cli import terminal
from trivet.frontends.tosa.rules import RULES
from trivet.frontends.tosa.rules.rule import Needs, Operand, Rule


def show(names: Sequence[str], as_json: bool) -> None:
    rules = {name: RULES[name] for name in names or sorted(RULES)}
    if as_json:
        terminal.show_json({"operators": [_as_json(*pair) for pair in rules.items()]})
    else:
        terminal.show("\n\n".join(_as_text(*pair) for pair in rules.items()))


def _as_json(name: str, rule: Rule) -> dict[str, Any]:
    return {
        "operator": name,
        "inputs": list(map(asdict, rule.inputs)),
        "outputs": list(map(asdict, rule.outputs)),
        "types": [
            {"types": dict(zip(rule.columns, row, strict=True)), "needs": list(map(sorted, needs))}
            for row, needs in rule.types.items()
        ],
        "conditions": [
            {"severity": x.severity.value, "text": x.text, "reads": list(x.needs)}
            for x in rule.conditions
        ],
    }


def _as_text(name: str, rule: Rule) -> str:
    rows = [("input", _operand(x)) for x in rule.inputs]
    rows += [("output", _operand(y)) for y in rule.outputs]
    grouped: dict[Needs, list[str]] = {}
    for row, needs in rule.types.items():
        grouped.setdefault(needs, []).append(_row(row))
    for needs, types in grouped.items():
        ways = " or ".join(" with ".join(sorted(way)) for way in needs)
        choices = f": {_row(rule.columns)} is {', '.join(types)}" if rule.columns else ""
        rows.append(("types", ways + choices))
    rows += [(x.severity.value, x.text) for x in rule.conditions]
    return f"{name}\n{terminal.table([(f'  {label}', text) for label, text in rows])}"


def _operand(operand: Operand) -> str:
    axes = "" if operand.axes is None else terminal.shape(operand.axes)
    shape = f" with sizes `{operand.shape}`" if operand.shape else ""
    notes = ", a list" * operand.many + ", constant" * operand.constant
    return f"{operand.name}: {operand.type}{axes}{shape}{notes}"


def _row(cells: Sequence[str]) -> str:
    return cells[0] if len(cells) == 1 else f"({', '.join(cells)})"
