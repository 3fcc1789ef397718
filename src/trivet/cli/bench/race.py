"""Has engines take short turns one after another, so that the machine's noise hits all alike."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from trivet import Error
from trivet.cli import terminal
from trivet.cli.differences import difference
from trivet.cli.engines.openers import Job
from trivet.cli.engines.process import started


@dataclass(frozen=True)
class Result:
    engine: str
    latency_ms: float
    """The lower quartile of its turns' medians, since noise only ever adds time."""
    start_s: float
    """From importing the engine to its first answer."""
    speed: float | None = None
    """For a peer, its latency over trivet's."""
    error: float | None = None
    """For a peer, how far trivet's outputs are from its own."""


def race(job: Job, peers: Sequence[str], turns: int) -> tuple[list[Result], dict[str, str]]:
    """The results with trivet's first, and the reason for each peer that could not start."""
    workers, starts, outputs, failures = {}, {}, {}, {}
    with ExitStack() as stack:
        for engine in ("trivet", *peers):
            ask = stack.enter_context(started(engine))
            try:
                with terminal.progress(f"starting {engine}"):
                    starts[engine], outputs[engine] = ask((engine, job))
                workers[engine] = ask
            except Error as error:
                if engine == "trivet":
                    raise
                failures[engine] = str(error).partition("\n")[0]
        rounds = []
        for turn in range(turns):
            with terminal.progress(f"turn {turn + 1} of {turns}"):
                rounds.append([ask("turn") for ask in workers.values()])
    latencies = dict(zip(workers, (1e3 * np.quantile(rounds, 0.25, axis=0)).tolist(), strict=True))
    ours = Result("trivet", latencies.pop("trivet"), starts["trivet"])
    errors = {peer: difference(outputs["trivet"], outputs[peer]).error for peer in latencies}
    theirs = (
        Result(peer, ms, starts[peer], ms / ours.latency_ms, errors[peer])
        for peer, ms in latencies.items()
    )
    return [ours, *theirs], failures
