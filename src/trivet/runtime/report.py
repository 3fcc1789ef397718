"""A model's plan, as it is told to people and programs."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Literal

from trivet.runtime.memory import Memory

_MOST_LISTED = 12
_LONGEST_FORMULA = 1000


@dataclass(frozen=True)
class Rejection:
    provider: str
    reason: str


@dataclass(frozen=True)
class PlanStep:
    nodes: tuple[str, ...]
    """The model's own names for the nodes that it computes."""
    ops: tuple[str, ...]
    result: str
    provider: str
    native: bool
    """False for a host step, which runs in Python."""
    fingerprint: str = ""
    rejected: tuple[Rejection, ...] = ()
    kernel: str = ""
    within: tuple[str, ...] = ()
    """The branches and loops around it, outermost first."""
    extension: str = ""
    """The extension that it runs in Python, if any. Those are outside the same-bits promise."""


@dataclass(frozen=True)
class Batching:
    """Whether `run_batch` packs callers into one call or runs them in a loop, and why."""

    form: Literal["packed", "loop"]
    reason: str

    def __str__(self) -> str:
        return f"{self.form}, since {self.reason}"


@dataclass(frozen=True)
class Plan:
    """What a model will do when it runs. `str(plan)` is a table, and `to_dict` has it all."""

    target: str
    isa: str | None
    symbols: dict[str, str]
    """What each symbol in the sizes stands for."""
    guards: tuple[str, ...]
    steps: tuple[PlanStep, ...]
    arena: str
    """The bytes of scratch that are known before a run, as a formula."""
    memory: Memory | None = None
    """For the inputs that the plan was asked about, if any."""
    deferred: str | None = None
    """Why there are no steps until the model is called, if that is so."""
    batching: Batching = Batching("loop", "nothing is proved of its rows until it is compiled")

    @property
    def outside_same_bits(self) -> tuple[str, ...]:
        """The extensions whose bits may differ with the machine, its libraries and the threads."""
        return tuple(dict.fromkeys(step.extension for step in self.steps if step.extension))

    def to_dict(self) -> dict[str, Any]:
        described = _plain(asdict(self) | {"outside_same_bits": self.outside_same_bits})
        if self.memory is not None:
            described["memory"]["total"] = self.memory.total
        return dict(described)

    def __str__(self) -> str:
        if self.deferred:
            when = f"This model is compiled when it is called: {self.deferred}."
            return f"{when}\nbatching: {self.batching}"
        kernels = len({step.kernel for step in self.steps if step.kernel})
        machine = f"{self.target} ({self.isa})" if self.isa else self.target
        lines = [f"{len(self.steps)} steps and {kernels} kernels on {machine}"]
        lines += _first([f"  {symbol} is {meaning}" for symbol, meaning in self.symbols.items()])
        lines += _first([f"  guard: {guard}" for guard in self.guards])
        rows = [("step", "provider", "result", "ops", "nodes")]
        rows += [(str(number), *_cells(step)) for number, step in enumerate(self.steps)]
        widths = [max(len(row[column]) for row in rows) for column in range(4)]
        lines += ["", *("  ".join([*map(str.ljust, row, widths), row[4]]) for row in rows), ""]
        long = len(self.arena) > _LONGEST_FORMULA
        arena = "a long formula, which the JSON form has" if long else f"{self.arena} bytes"
        lines += [f"batching: {self.batching}", f"arena: {arena}"]
        if names := self.outside_same_bits:
            lines.append(
                f"outside the same-bits promise: {', '.join(names)} (extensions that run in Python)"
            )
        if memory := self.memory:
            bound = "" if memory.exact else "at most " if memory.at_most else "at least "
            shares = (f"{name} {size:,}" for name, size in memory.shares.items())
            lines.append(f"memory: {bound}{memory.total:,} bytes ({', '.join(shares)})")
        return "\n".join(lines)


def _first(lines: list[str]) -> list[str]:
    rest = len(lines) - _MOST_LISTED
    return lines if rest < 2 else [*lines[:-rest], f"  and {rest} more, which the JSON form has"]


def _cells(step: PlanStep) -> tuple[str, str, str, str]:
    shown = [op for op in step.ops if op not in ("broadcast", "reshape")] or step.ops
    ops = " ".join(shown if len(shown) <= 5 else [*shown[:4], f"+{len(shown) - 4}"])
    more = f" and {len(step.nodes) - 1} more" if len(step.nodes) > 1 else ""
    nodes = f"{step.nodes[-1]!r}{more}" if step.nodes else ""
    return step.provider, step.result, "".join(f"{label}: " for label in step.within) + ops, nodes


def _plain(item: Any) -> Any:
    if isinstance(item, dict):
        return {name: _plain(value) for name, value in item.items()}
    return [_plain(value) for value in item] if isinstance(item, tuple) else item
