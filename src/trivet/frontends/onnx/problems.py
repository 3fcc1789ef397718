"""Collects all that is wrong with a model or unsupported in it, to report it at once."""

from __future__ import annotations

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from trivet.errors import ModelError, UnsupportedError
from trivet.ir.graph import InvalidNode, Misfit, NeedsCall

_MOST_LISTED = 40
_PACKAGE = Path(__file__).parents[2]


class Reported(Exception):
    """A nested graph could not be built, for these reasons."""

    def __init__(self, problems: Problems) -> None:
        self.problems = problems


class Unforeseen(InvalidNode):
    """Building a node went wrong in a way that no check explains, so the fault may be ours."""

    def __init__(self, subject: str, error: Exception) -> None:
        frames = traceback.extract_tb(error.__traceback__)
        ours = [frame for frame in frames if Path(frame.filename).is_relative_to(_PACKAGE)][-1]
        place = f"{Path(ours.filename).relative_to(_PACKAGE)}:{ours.lineno}"
        super().__init__(f"{subject} raised {type(error).__name__} at {place}: {error}")


class Problems:
    def __init__(self) -> None:
        self._faults: dict[str, list[str]] = {}
        self._gaps: dict[str, list[str]] = {}
        self._unforeseen: set[str] = set()
        self.needs_call: NeedsCall | None = None
        self.only_misfits = True
        """Whether each fault is of types or sizes, and so might not arise for other inputs."""

    def __bool__(self) -> bool:
        return bool(self._faults or self._gaps or self.needs_call)

    @property
    def circumstantial(self) -> bool:
        return self.only_misfits and not self._gaps

    @property
    def misfit(self) -> str | None:
        """Why the graph cannot take its types and sizes, if nothing else is wrong with it."""
        if not self.circumstantial or self.needs_call:
            return None
        return next((f"{where[0]}: {what}" for what, where in self._faults.items()), None)

    def fault(self, where: str, what: str) -> None:
        self._faults.setdefault(what, []).append(where)
        self.only_misfits = False

    @contextmanager
    def noting(self, where: str) -> Iterator[None]:
        """Notes an error from the block, and goes on after it."""
        try:
            yield
        except InvalidNode as error:
            self._faults.setdefault(str(error), []).append(where)
            if isinstance(error, Unforeseen):
                self._unforeseen.add(str(error))
        except ModelError as error:
            self.fault(where, str(error))
        except UnsupportedError as error:
            self._gaps.setdefault(str(error), []).append(where)
        except NeedsCall as need:
            self.needs_call = self.needs_call or NeedsCall(f"at {where}, {need}")
        except Reported as nested:
            self.add(nested.problems)

    def add(self, other: Problems) -> None:
        for own, others in ((self._faults, other._faults), (self._gaps, other._gaps)):
            for what, where in others.items():
                own.setdefault(what, []).extend(where)
        self.needs_call = self.needs_call or other.needs_call
        self.only_misfits &= other.only_misfits
        self._unforeseen |= other._unforeseen

    def report(self, model: str) -> None:
        """Raises the error that lists them all, if there are any."""
        faults = [f"{_places(where)}: {what}" for what, where in self._faults.items()]
        gaps = [f"{what} ({_places(where)})" for what, where in self._gaps.items()]
        if faults:
            also = f"\nIt also uses what trivet cannot run:{_bullets(gaps)}" if gaps else ""
            advised = any("\nFix: " in fault for fault in faults)
            fix = "" if advised else "\nFix: export the model again, or correct what is listed."
            verdict = "is not valid"
            if self._faults.keys() <= self._unforeseen:
                verdict = "is not valid, or has met a bug in trivet"
                fix = "\nFix: export the model again. If another runtime runs it, report this."
            message = f"{model} {verdict}:{_bullets(faults)}{also}{fix}"
            raise Misfit(message, _bullets(faults)) if self.only_misfits else ModelError(message)
        if gaps:
            raise UnsupportedError(
                f"{model} uses what trivet cannot run:{_bullets(gaps)}\n"
                f"Fix: export the model without these, or add them as CONTRIBUTING.md describes."
            )


def _places(where: Sequence[str]) -> str:
    more = len(set(where)) - 1
    return where[0] + (f" and {more} more" if more else "")


def _bullets(lines: Sequence[str]) -> str:
    more = [f"and {len(lines) - _MOST_LISTED} more"] if len(lines) > _MOST_LISTED else []
    return "".join(f"\n  - {line}" for line in (*lines[:_MOST_LISTED], *more))
