"""Times a checkpoint in tokens per second, in this process."""

from __future__ import annotations

import time
from argparse import Namespace
from typing import TYPE_CHECKING, Any

from trivet.cli import checkpoints, terminal
from trivet.cli.bench.profile import describe
from trivet.cli.engines.process import TURN

if TYPE_CHECKING:
    from trivet.api.profiling import Profile
    from trivet.cli.checkpoints.subjects import Subject, Trial

TURNS = 3


def show(args: Namespace, subject: Subject) -> None:
    checkpoints.refuse(args, ("shape",), "is a checkpoint")
    with terminal.progress("loading"):
        trials = subject.trials()
    turns, times = args.turns or TURNS, []
    for turn in range(turns):
        with terminal.progress(f"turn {turn + 1} of {turns}"):
            times.append([_least_seconds(trial) for trial in trials])
    results = list(map(_result, trials, map(min, zip(*times, strict=True))))
    profiles = _profiles(subject, 4 * TURN * turns) if args.profile else {}
    threads = subject.settings.threads
    if args.json:
        report = {"kind": subject.kind, "threads": threads, "turns": turns, "results": results}
        more = {"profile": {phase: x.to_dict() for phase, x in profiles.items()}}
        terminal.show_json(report | (more if profiles else {}))
        return
    rows = [("phase", "requests", "tokens each", "ms", "tokens/s"), *map(_cells, results)]
    terminal.show(f"{terminal.table(rows)}\n\nthreads: {threads}, turns: {turns}")
    for phase, profile in profiles.items():
        terminal.show(f"\none call to {phase}\n{describe(profile, args.top)}")


def _least_seconds(trial: Trial) -> float:
    """Of the runs in one turn. Noise only ever adds time, as does a first call."""
    clock = [time.perf_counter()]
    while clock[-1] - clock[0] < TURN:
        trial.run()
        clock.append(time.perf_counter())
    return min(map(float.__sub__, clock[1:], clock))


def _result(trial: Trial, seconds: float) -> dict[str, Any]:
    return {
        "phase": trial.phase,
        "requests": trial.requests,
        "tokens": trial.tokens,
        "ms": 1e3 * seconds,
        "tokens_per_second": trial.tokens and trial.requests * trial.tokens / seconds,
    }


def _cells(result: dict[str, Any]) -> tuple[str, ...]:
    forms = "", "", "", ".3f", ",.1f"
    return tuple(
        "" if x is None else format(x, f) for x, f in zip(result.values(), forms, strict=True)
    )


def _profiles(subject: Subject, seconds: float) -> dict[str, Profile]:
    from trivet.api.profiling import profile

    with terminal.progress("profiling"):
        return {
            phase: profile(subject.graphs[part], subject.settings, feeds, seconds)
            for phase, (part, feeds) in subject.calls().items()
        }
