"""What validating a TOSA graph finds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from trivet.frontends.tosa.graph import Operator

MALFORMED = "malformed_graph"
WRONG_TYPE = "invalid_type"
WRONG_SHAPE = "invalid_shape"
OUTSIDE_PROFILE = "outside_profile"
PAST_LEVEL = "level_exceeded"
OUT_OF_ORDER = "values_out_of_order"
MISSING = "missing_value"
BAD_ENCODING = "invalid_encoding"
FAILED = "required_condition_failed"
ADVISORY = "advisory_condition_failed"

_MOST_LISTED = 50


@dataclass(frozen=True)
class Problem:
    kind: str
    operator: str
    """Such as `CONV2D`. Empty for a fault of the graph that no operator has a part in."""
    value: str
    """The name of the tensor or shape at fault, or else of the operator's result."""
    message: str

    @classmethod
    def of(cls, kind: str, operator: Operator | None, value: str, what: str) -> Problem:
        if operator is None:
            return cls(kind, "", value, what)
        return cls(kind, operator.name, value, f"{operator}: {what}")

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Report:
    problems: tuple[Problem, ...] = ()
    """What makes the graph, or the values that were given, invalid."""
    advisories: tuple[Problem, ...] = ()
    """What only makes the result unpredictable."""
    requires: tuple[str, ...] = ()
    """Profiles and extensions that are enough to run the graph."""
    runtime_constants: tuple[str, ...] = ()
    """The graph's inputs that are constants of some operator, in the order of the inputs."""

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def unpredictable(self) -> bool:
        return bool(self.advisories)

    def __str__(self) -> str:
        verdict = "invalid" if self.problems else "valid"
        verdict += ", and its result is unpredictable" if self.advisories else ""
        return f"the graph is {verdict}{listed(self.problems + self.advisories)}"


def listed(problems: Sequence[object]) -> str:
    lines = [f"\n  - {problem}" for problem in problems[:_MOST_LISTED]]
    more = len(problems) - _MOST_LISTED
    return "".join(lines) + (f"\n  - and {more:,} more" if more > 0 else "")
