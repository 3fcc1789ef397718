"""`trivet kernels --verify`: every entry of the kernel library, on every target that is there."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import trivet
from trivet.cli import terminal

if TYPE_CHECKING:
    from trivet.kernel.library import Entry


def verify(only: str | None, as_json: bool) -> int:
    """A target that is asked for by name must be there."""
    from trivet import kernel
    from trivet.targets import devices

    available: dict[str, str] = {}
    unavailable: dict[str, str] = {}
    for target in [only] if only else kernel.TARGETS:
        try:
            device = devices.named(target)
            available[target] = getattr(device, "name", device.isa.name)
        except trivet.ResourceError as error:
            if only:
                raise
            unavailable[target] = str(error)
    entries = [_verified(entry, list(available)) for entry in kernel.library.entries()]
    ok = not any(problem for entry in entries for problem in entry["mismatches"].values())
    report = {"ok": ok, "targets": available, "unavailable": unavailable, "entries": entries}
    if as_json:
        terminal.show_json(report)
    else:
        terminal.show(_format(report))
    return 0 if ok else 1


def _verified(entry: Entry, targets: list[str]) -> dict[str, Any]:
    built, mismatches = entry.builder(), {}
    for target in targets:
        with terminal.progress(f"running {entry.id} on {target}"):
            try:
                mismatches[target] = entry.mismatch(trivet.kernel.run(built, entry.inputs, target))
            except trivet.Error as error:
                mismatches[target] = f"{terminal.error_kind(error)}: {error}"
    return {
        "id": entry.id,
        "category": entry.category,
        "bound": entry.bound,
        "mismatches": mismatches,
    }


def _format(report: dict[str, Any]) -> str:
    entries, targets = report["entries"], report["targets"]
    rows, problems = [["entry", "category", "bound", *targets]], []
    for entry in entries:
        found = entry["mismatches"]
        verdicts = ("WRONG" if problem else "ok" for problem in found.values())
        bound = f"{entry['bound']:g}" if entry["bound"] else "exact"
        rows.append([entry["id"], entry["category"], bound, *verdicts])
        problems += [f"{entry['id']} on {name}: {text}" for name, text in found.items() if text]
    notes = [f"{target} is {name}" for target, name in targets.items() if name != target]
    notes += [f"{target} is not available: {why}" for target, why in report["unavailable"].items()]
    runs = len(entries) * len(targets)
    summary = (
        f"{runs - len(problems)} of {runs} runs agree. A float may be off by its bound, times the "
        f"expected magnitude if that is over 1."
    )
    parts = (terminal.table(rows), "\n".join(notes), "\n".join(problems), summary)
    return "\n\n".join(filter(None, parts))
