"""Has engines take short turns one after another, so that the machine's noise hits all alike."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np

from trivet import Error
from trivet.cli import terminal
from trivet.cli.differences import difference
from trivet.cli.engines.process import Job, started


@dataclass(frozen=True)
class Result:
    engine: str
    latency_ms: float
    """The lower quartile of its turns' medians, since noise only ever adds time."""
    start_s: float
    """From importing the engine to its first answer."""
    peak_mb: float | None
    speed: float | None = None
    """For a peer, its latency over trivet's."""
    error: float | None = None
    """For a peer, how far trivet's outputs are from its own."""


def race(job: Job, peers: Sequence[str], turns: int) -> tuple[list[Result], dict[str, str]]:
    """The results with trivet's first, and the reason for each peer that could not start."""
    engines, failures = {}, {}
    with ExitStack() as stack:
        for name in ("trivet", *peers):
            try:
                with terminal.progress(f"starting {name}"):
                    engines[name] = stack.enter_context(started(name, job))
            except Error as error:
                if name == "trivet":
                    raise
                failures[name] = str(error).partition("\n")[0]
        rounds = []
        for turn in range(turns):
            with terminal.progress(f"turn {turn + 1} of {turns}"):
                rounds.append([np.median(engine.turn()) for engine in engines.values()])
        latencies = (1e3 * np.quantile(rounds, 0.25, axis=0)).tolist()
        ours, *theirs = (
            Result(name, ms, engine.start_s, engine.peak_mb())
            for (name, engine), ms in zip(engines.items(), latencies, strict=True)
        )
    compared = (
        replace(
            peer,
            speed=peer.latency_ms / ours.latency_ms,
            error=difference(engines["trivet"].outputs, engines[peer.engine].outputs).error,
        )
        for peer in theirs
    )
    return [ours, *compared], failures
