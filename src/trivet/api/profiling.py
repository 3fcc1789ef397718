"""Measures where a call's time goes, and how near each step comes to the machine's peaks."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from trivet.api.compiler import Frontend
from trivet.api.model import Model
from trivet.api.settings import Settings
from trivet.plan.ledger import Account, Ledger
from trivet.runtime.report import PlanStep
from trivet.targets.cpu import isas, peaks

_ROUNDS = 5
"""Calls and tries at the peaks take turns, since a shared machine's speed drifts."""
_MOST_CALLS = 2000


@dataclass(frozen=True)
class Peaks:
    """What the same threads and instruction set reach when they do nothing else."""

    gops: Mapping[str, float]
    """By the dtype of the sums."""
    gbps: float
    """From memory. A step whose data is in a cache may pass it."""


@dataclass(frozen=True)
class Cost:
    """Of a step or several, in one call of the model."""

    ms: float
    runs: int
    operations: int
    dtype: str | None
    bytes: int

    @property
    def gops(self) -> float | None:
        return self.operations / self.ms / 1e6 if self.operations and self.ms else None

    @property
    def gbps(self) -> float | None:
        return self.bytes / self.ms / 1e6 if self.bytes and self.ms else None

    def against(self, best: Peaks) -> tuple[float | None, float | None]:
        """`gops` and `gbps` as shares of their peaks."""
        gops, gbps, peak = self.gops, self.gbps, best.gops.get(self.dtype or "")
        return gops / peak if gops and peak else None, gbps / best.gbps if gbps else None


@dataclass(frozen=True)
class TimedStep:
    step: PlanStep
    kind: str
    """The op that its kernel is built around."""
    node: str
    """The one of its nodes that names it best."""
    cost: Cost


@dataclass(frozen=True)
class Total:
    """The steps that have one provider, kind and dtype."""

    provider: str
    kind: str
    steps: int
    cost: Cost


@dataclass(frozen=True)
class Profile:
    isa: str
    threads: int
    calls: int
    call_ms: float
    """Of a whole call, with the checks in Python and the reading of the clock."""
    peaks: Peaks
    steps: tuple[TimedStep, ...]
    """In the order of the plan, those that never ran included."""

    @property
    def ms(self) -> float:
        return sum(timed.cost.ms for timed in self.steps)

    def summary(self) -> list[Total]:
        """The slowest first."""
        alike: dict[tuple[str, str, str | None], list[Cost]] = defaultdict(list)
        for timed in self.steps:
            if timed.cost.runs:
                alike[timed.step.provider, timed.kind, timed.cost.dtype].append(timed.cost)
        totals = (Total(*key[:2], len(costs), _sum(costs)) for key, costs in alike.items())
        return sorted(totals, key=lambda total: -total.cost.ms)

    def to_dict(self) -> dict[str, Any]:
        return {
            "isa": self.isa,
            "threads": self.threads,
            "calls": self.calls,
            "call_ms": self.call_ms,
            "steps_ms": self.ms,
            "peaks": asdict(self.peaks),
            "summary": [
                {"provider": x.provider, "kind": x.kind, "steps": x.steps, **self._figures(x.cost)}
                for x in self.summary()
            ],
            "steps": [
                {
                    "node": x.node,
                    "nodes": list(x.step.nodes),
                    "provider": x.step.provider,
                    "native": x.step.native,
                    "kind": x.kind,
                    "ops": list(x.step.ops),
                    "result": x.step.result,
                    "within": list(x.step.within),
                    **self._figures(x.cost),
                }
                for x in self.steps
            ],
        }

    def _figures(self, cost: Cost) -> dict[str, Any]:
        shares = zip(("gops_of_peak", "gbps_of_peak"), cost.against(self.peaks), strict=True)
        return {**asdict(cost), "gops": cost.gops, "gbps": cost.gbps, **dict(shares)}


def profile(
    frontend: Frontend,
    settings: Settings,
    feeds: Mapping[str, Any],
    seconds: float,
    timeout: float | None = None,
) -> Profile:
    """Compiles the model afresh for the CPU, and calls it for about `seconds`.

    A step's figures are its lower quartiles over those calls, and a peak is the best of its tries,
    since noise only ever adds time.
    """
    ledger, first = Ledger(), settings.instrument or (lambda layout: layout)
    model = Model(frontend, replace(settings, instrument=lambda x: ledger.instrument(first(x))))
    model.run(feeds, timeout=timeout)
    ledger.take()
    isa, threads = isas.capped(settings.isa), settings.threads
    summed = [dtype for dtype in dict.fromkeys(x.work.dtype for x in ledger.accounts) if dtype]
    probes = [peaks.bandwidth(isa, threads), *(peaks.arithmetic(isa, x, threads) for x in summed)]
    books, calls, rates = [], [], []
    for _ in range(_ROUNDS):
        until = time.perf_counter() + seconds / _ROUNDS
        for _ in range(_MOST_CALLS // _ROUNDS):
            began = time.perf_counter()
            model.run(feeds, timeout=timeout)
            calls.append(time.perf_counter() - began)
            books.append(ledger.take())
            if time.perf_counter() > until:
                break
        rates.append([probe.rate() for probe in probes])
    entries = np.quantile(books, 0.25, axis=0, method="lower").tolist()
    gbps, *gops = (np.max(rates, axis=0) / 1e9).tolist()
    return Profile(
        isa.name,
        threads,
        len(calls),
        1e3 * float(np.quantile(calls, 0.25, method="lower")),
        Peaks({dtype.name: rate for dtype, rate in zip(summed, gops, strict=True)}, gbps),
        tuple(map(_timed, ledger.accounts, entries)),
    )


def _timed(account: Account, entry: Sequence[int]) -> TimedStep:
    nanoseconds, runs, operations, traffic = entry
    dtype = account.work.dtype.name if account.work.dtype else None
    cost = Cost(nanoseconds / 1e6, runs, operations, dtype, traffic)
    return TimedStep(account.step, account.kind, account.node, cost)


def _sum(costs: Sequence[Cost]) -> Cost:
    return Cost(
        sum(cost.ms for cost in costs),
        sum(cost.runs for cost in costs),
        sum(cost.operations for cost in costs),
        costs[0].dtype,
        sum(cost.bytes for cost in costs),
    )
