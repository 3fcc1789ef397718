"""Finds the conditions of its rule that an operator breaks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from trivet.frontends.tosa.graph import brief
from trivet.frontends.tosa.report import ADVISORY, FAILED, PAST_LEVEL, Problem
from trivet.frontends.tosa.rules import RULES
from trivet.frontends.tosa.rules.rule import Condition, Severity, Use


def breaches(use: Use, late: Mapping[str, str]) -> Iterator[Problem]:
    """`late` has the input that each of some operands arrived as.

    If there are any, only what their values decide is reported.
    """
    for condition in RULES[use.operator.name].conditions:
        if condition.breach is None or not use.values.keys() >= set(condition.needs):
            continue
        if found := condition.breach(use):
            if not late or late.keys() & set(condition.needs):
                yield _problem(condition, use, found, late)
            if condition.basic:
                return


def _problem(condition: Condition, use: Use, found: str | bool, late: Mapping[str, str]) -> Problem:
    kinds = {Severity.ADVISORY: ADVISORY, Severity.LEVEL: FAILED if late else PAST_LEVEL}
    kind = kinds.get(condition.severity, FAILED)
    what = condition.text + ("" if found is True else f", but {found}")
    culprits = [late[operand] for operand in condition.needs if operand in late]
    culprits = culprits or [use.tensors[operand].name for operand in condition.needs]
    if not culprits:
        return Problem.of(kind, use.operator, use.operator.label, what)
    named = " and ".join(map(brief, dict.fromkeys(culprits)))
    return Problem.of(kind, use.operator, culprits[0], f"{what} (see {named})")
