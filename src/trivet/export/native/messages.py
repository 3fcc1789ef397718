"""What an export says when a check of its table fails, as formats for `snprintf`."""

from __future__ import annotations

from typing import NamedTuple

from trivet.export.native.abi import Outcome
from trivet.runtime.executable import GuardSite, IndexSite
from trivet.runtime.table import Register

_LONGEST_NAME = 160
"""So that a message with three names keeps its fix."""


class Cause(NamedTuple):
    text: str
    registers: tuple[int, int]
    """Those that hold the numbers in the text, in order."""


class Failure(NamedTuple):
    outcome: Outcome
    cause: Cause
    fix: str

    @property
    def format(self) -> str:
        return f"{self.cause.text}.\nFix: {self.fix}."


def quoted(name: str) -> str:
    """A name as it stands in a message: printable ASCII, and not too long."""
    text = ascii(name)
    return text if len(text) <= _LONGEST_NAME else f"{text[:_LONGEST_NAME]}...{text[-1]}"


def not_exported(cause: str) -> str:
    return (
        f"this export has no code for a call in which {cause}.\n"
        f"Fix: if the call is valid, export again with its inputs as an --example."
    )


def failed_guard(site: GuardSite, before_run: bool) -> Failure:
    cause = _breach(site)
    if before_run:
        return Failure(Outcome.WRONG_SHAPE, cause, "change the shapes that this follows from")
    return Failure(Outcome.FAILED_CHECK, cause, "change the inputs that this size follows from")


def odd_axis(name: str, axis: int, register: int) -> Failure:
    """For an axis that is empty, or that the code took to have another length."""
    cause = Cause(f"{_axis(name, axis)} is %lld", (register, Register.ZERO))
    return Failure(Outcome.NOT_EXPORTED, cause, "change that axis")


def bad_index(site: IndexSite) -> Failure:
    source, index, fix = site.source, "index %lld", "keep indices inside that range"
    if source is not None and source.axis is not None:
        index += f", to which {_axis(source.name, source.axis)} leads,"
        fix = "make that axis shorter"
    elif source is not None:
        index += f" from input {_name(source.name)}"
    text = f"{index} is outside the %lld entries that node {_name(site.origin)} picks from"
    return Failure(Outcome.INDEX_OUT_OF_RANGE, Cause(text, (Register.FOUND, site.extent)), fix)


def _breach(site: GuardSite) -> Cause:
    condition = site.condition
    axis, other, registers = condition.left_axis, condition.right_axis, (site.left, site.right)
    bound = "at most "
    if condition.relation == ">=" or (axis is None and other is not None):
        axis, other, registers, bound = other, axis, (site.right, site.left), "at least "
    subject = _axis(*axis) if axis else _name(condition.subject)[1:-1].replace("\\'", "'")
    limit = f"{_axis(*other)}, which is %lld" if other else "%lld"
    verb = f"be {bound}" if condition.relation != "==" else "equal " if other else "be "
    needed = f" (needed by node {_name(condition.origin)})" if condition.origin else ""
    return Cause(f"{subject} is %lld, but must {verb}{limit}{needed}", registers)


def _axis(name: str, axis: int) -> str:
    return f"axis {axis} of input {_name(name)}"


def _name(name: str) -> str:
    return quoted(name).replace("%", "%%")
