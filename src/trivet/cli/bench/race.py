"""Has engines take short turns one after another, so that the machine's noise hits all alike."""

from __future__ import annotations

import math
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trivet import Error, ResourceError
from trivet.cli import terminal
from trivet.cli.bench.engines import Job, Outputs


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
            ask = stack.enter_context(_worker(engine))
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
    theirs = (
        Result(
            peer, ms, starts[peer], ms / ours.latency_ms, distance(outputs["trivet"], outputs[peer])
        )
        for peer, ms in latencies.items()
    )
    return [ours, *theirs], failures


def distance(ours: Outputs, theirs: Outputs) -> float:
    """The worst output's largest difference, over the largest finite value that the peer gave."""
    if [y.shape for y in ours] != [y.shape for y in theirs]:
        return math.inf
    return max(map(_distance, ours, theirs), default=0.0)


def _distance(ours: NDArray[Any], theirs: NDArray[Any]) -> float:
    wide = np.complex128 if theirs.dtype.kind == "c" else np.float64
    ours, theirs = ours.astype(wide), theirs.astype(wide)
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
        return math.inf
    scale = np.abs(theirs[finite]).max(initial=0) or 1
    return float(np.abs(ours[finite] - theirs[finite]).max(initial=0) / scale)


@contextmanager
def _worker(engine: str) -> Iterator[Callable[[object], Any]]:
    """Gives a function from a request to its answer."""
    command = [sys.executable, "-P", "-m", "trivet.cli.bench.worker"]
    # In a group of its own, Ctrl-C does not reach it. If we are killed, its input ends.
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0
    )

    def ask(request: object) -> Any:
        assert process.stdin and process.stdout
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            answer = pickle.load(process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            raise ResourceError(
                f"the process that ran {engine} ended with status {process.wait()}.\n"
                f"Fix: if memory ran out, use smaller inputs or fewer peers."
            ) from None
        if isinstance(answer, Error):
            raise answer
        return answer

    with suppress(BrokenPipeError), process:
        try:
            yield ask
        finally:
            process.kill()
