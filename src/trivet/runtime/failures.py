"""Words the error for a guard or an index that a call fails."""

from __future__ import annotations

from collections.abc import Sequence

from trivet.errors import InputError
from trivet.runtime.arguments import Shapes, breach
from trivet.runtime.executable import Condition, GuardSite, HostSite, IndexSite, Source
from trivet.runtime.table import Register


def failure(
    site: GuardSite | IndexSite | HostSite, registers: Sequence[int], shapes: Shapes
) -> InputError:
    """From the registers as the step loop left them."""
    if isinstance(site, GuardSite):
        left, right = registers[site.left], registers[site.right]
        return broken_condition(site.condition, left, right, shapes)
    assert isinstance(site, IndexSite)
    found, extent = registers[Register.FOUND], registers[site.extent]
    return index_out_of_range(site.origin, site.source, found, extent)


def broken_condition(condition: Condition, left: int, right: int, shapes: Shapes) -> InputError:
    """The error for a call in which `left` is not equal to, or is more than, `right`."""
    needed = f" (needed by node {condition.origin!r})" if condition.origin else ""
    equality = condition.relation == "=="
    axis, other, wanted, bound = condition.left_axis, condition.right_axis, right, "at most "
    if axis is None and other is not None:
        axis, other, wanted, bound = other, None, left, "at least "
    bound = "" if equality else bound
    if axis is None:
        given = ", ".join(f"{name!r} is {shape}" for name, shape in shapes.items())
        return InputError(
            f"{breach(condition.subject, condition.relation, left, right)}{needed}. Of the inputs, "
            f"{given or 'there are none'}.\nFix: change the inputs that this size follows from."
        )
    name, position = axis
    if other is None:
        rule, fix = f"be {bound}{wanted}", f"make that axis {bound}{wanted} long"
    else:
        verb = "equal" if equality else "be at most"
        rule = f"{verb} axis {other[1]} of {other[0]!r}, which is {wanted}"
        fix = "pad or cut both to the same length"
    return InputError(
        f"input {name!r} has shape {shapes[name]}, but its axis {position} must {rule}{needed}.\n"
        f"Fix: {fix}."
    )


def index_out_of_range(origin: str, source: Source | None, found: int, extent: int) -> InputError:
    outside = f"is outside the {extent} entries that node {origin!r} picks from"
    if source is not None and source.axis is not None:
        return InputError(
            f"axis {source.axis} of input {source.name!r} leads to index {found}, which {outside}."
            f"\nFix: make that axis shorter."
        )
    where = f" from input {source.name!r}" if source else ""
    fix = f"use indices from 0 to {extent - 1}" if extent else "give that axis an element"
    ids = source is not None and "ids" in source.name
    hint = " For token ids, check that the tokenizer is this model's own." if ids else ""
    return InputError(f"index {found}{where} {outside}.\nFix: {fix}.{hint}")
