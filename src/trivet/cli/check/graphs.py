"""What `trivet check` finds in a TOSA graph, and in the inputs that are given for it."""

from __future__ import annotations

import warnings
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from trivet import Error, InputError, ModelError, UnpredictableWarning, tosa
from trivet.api.source import Source
from trivet.cli import arrays, terminal
from trivet.cli.shapes import Outline, verified
from trivet.frontends.tosa.report import PAST_LEVEL
from trivet.runtime.arguments import check_names


@dataclass(frozen=True)
class Findings:
    name: str
    level: str
    report: tosa.Report
    model: Outline | None = None
    """None if the graph is invalid."""
    checked: str = "graph"
    """How far it went: to the `graph`, its run-time `constants`, or the `elements` of a run."""
    failure: Error | None = None

    def to_dict(self) -> dict[str, Any]:
        report = self.report
        more = {"unpredictable": report.unpredictable, "level": self.level, "checked": self.checked}
        return asdict(report) | more

    def describe(self, rows: Sequence[tuple[str, str]]) -> str:
        report = self.report
        verdict = f"is {'valid' if self.model else 'not valid'} TOSA at level {self.level}"
        if self.checked != "graph":
            given = "these inputs" if self.checked == "elements" else "these run-time constants"
            verdict += f", and so are {given}" if report.ok else f", but {given} are not"
        verdict += ". Its result is unpredictable" if report.unpredictable else ""
        facts = [("  needs", ", ".join(report.requires)), *rows]
        if constants := ", ".join(map(repr, report.runtime_constants)):
            unseen = " (give them with -i to check them)" if self.checked == "graph" else ""
            facts.append(("  run-time constants", constants + unseen))
        lines = [f"{self.name} {verdict}.", terminal.table(facts)]
        for found in report.problems + report.advisories:
            parts = found.kind, found.operator, found.value and repr(found.value)
            lines.append(f"\n{'  '.join(filter(None, parts))}\n  {found.message}")
        return "\n".join(lines)


def examine(args: Namespace, source: Source) -> Findings:
    with warnings.catch_warnings(action="ignore", category=UnpredictableWarning):  # all are listed
        found = _examine(args, source)
    if args.strict and found.report.unpredictable and found.failure is None:
        kind = ModelError if found.checked == "graph" else InputError
        message = "the result is unpredictable.\nFix: meet those conditions, or leave out --strict."
        return replace(found, failure=kind(message))
    return found


def unexplained(error: Error, message: str) -> dict[str, str]:
    """As a problem, what kept the graph from being read or built."""
    return asdict(tosa.Problem(terminal.error_kind(error), "", "", message))


def _examine(args: Namespace, source: Source) -> Findings:
    report = tosa.validate(args.model, args.level, profiles=args.profiles)
    found = Findings(source.files.name, args.level, report)
    if not report.ok:
        fix = "correct it where it was made. `trivet check --conditions OPERATOR` lists the rules"
        if args.level != "none" and all(x.kind == PAST_LEVEL for x in report.problems):
            fix = "keep within the level, or use --level none"
        return replace(found, failure=ModelError(f"the graph has {_count(report)}.\nFix: {fix}."))
    found = replace(found, model=(model := verified(source)))
    if not args.input:
        return found
    feeds = arrays.read(args.input, model.signature)
    report = tosa.validate(args.model, args.level, feeds, profiles=args.profiles)
    found = replace(found, report=report, checked="constants")
    if not report.ok:
        message = f"the run-time constants have {_count(report)}.\nFix: change them."
        return replace(found, failure=InputError(message))
    if feeds.keys() == set(report.runtime_constants) != {x.name for x in model.signature.inputs}:
        return found
    check_names(model.signature.inputs, feeds)
    audited = tosa.audit(args.model, feeds, args.level, timeout=args.timeout)
    return replace(found, report=replace(report, advisories=audited.advisories), checked="elements")


def _count(report: tosa.Report) -> str:
    return f"{len(report.problems):,} problem{'s' * (len(report.problems) != 1)}"
