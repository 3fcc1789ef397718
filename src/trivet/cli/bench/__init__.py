"""Time a model, side by side with other engines."""

from __future__ import annotations

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import trivet
from trivet import UnsupportedError
from trivet.api.settings import Settings
from trivet.cli import arrays, checkpoints, feeds, options, terminal
from trivet.cli.bench import throughput
from trivet.cli.bench.profile import describe
from trivet.cli.bench.race import Result, race
from trivet.cli.engines.process import TURN, Job, require
from trivet.cli.engines.worker import PEERS
from trivet.frontends.files import HUB

if TYPE_CHECKING:
    from trivet.api.compiler import Frontend
    from trivet.api.profiling import Profile

_TURNS = 20


def configure(parser: ArgumentParser) -> None:
    options.add_model(parser, checkpoints.MODEL)
    parser.add_argument(
        "--against", type=_peers, default=[], metavar="PEERS", help=f"any of {','.join(PEERS)}"
    )
    parser.add_argument(
        "--turns",
        type=options.count,
        metavar="N",
        help=f"for each engine (default: {_TURNS}, or {throughput.TURNS} for a checkpoint)",
    )
    parser.add_argument(
        "--profile", action="store_true", help="also time each step, against the machine's peaks"
    )
    parser.add_argument(
        "--top", type=options.count, default=30, metavar="N", help="steps to list (default: 30)"
    )
    options.add_inputs(parser)
    options.add_timeout(parser)
    options.add_settings(parser)
    checkpoints.add_options(parser)
    for name, meaning in (
        ("tokens", "in a prompt (default: 512), or in a text to embed (default: 128)"),
        ("generate", "tokens to decode for each request (default: 64)"),
        ("requests", "to time together, besides one alone (default: 16)"),
    ):
        parser.add_argument(f"--{name}", type=options.count, metavar="N", help=meaning)


def execute(args: Namespace) -> int:
    if args.profile and args.target != "cpu":
        raise UnsupportedError(
            f"--profile times the CPU's machine code, and the target is {args.target!r}.\n"
            f"Fix: leave out --target."
        )
    if (subject := checkpoints.chosen(args)) is not None:
        throughput.show(args, subject)
        return 0
    args.turns = args.turns or _TURNS
    model = options.chosen_model(args)
    for peer in args.against:
        require(peer, model)
    settings = options.chosen_settings(args)
    inputs = feeds.gather(args, model)
    if model.is_tosa:
        trivet.tosa.validate(args.model, args.level, inputs)  # for its warnings
    job = Job(
        _local(args.model),
        inputs,
        settings.threads,
        settings.isa,
        settings.target,
        settings.memory_limit,
        args.timeout,
        level=args.level,
    )
    results, failures = race(job, args.against, args.turns)
    profile = _profile(model, settings, job, args.turns) if args.profile else None
    if args.json:
        terminal.show_json(
            {
                "threads": settings.threads,
                "turns": args.turns,
                "seeded": not args.input,
                "shapes": {name: arrays.shape_of(item) for name, item in inputs.items()},
                "engines": [_as_json(result) for result in results],
                "failed": failures,
                **({"profile": profile.to_dict()} if profile else {}),
            }
        )
    else:
        header = ("engine", "latency ms", "start s", "peak MB", "trivet's speed", "trivet's error")
        rows = [row[: 6 if len(results) > 1 else 4] for row in (header, *map(_cells, results))]
        terminal.show(f"{terminal.table(rows)}\n\nthreads: {settings.threads}, turns: {args.turns}")
        if settings.isa and "onnxruntime" in args.against:
            terminal.show(f"onnxruntime cannot be held to {settings.isa}, and uses all it finds")
        for peer, reason in failures.items():
            terminal.show(f"{peer} could not run this model: {reason}")
        if profile:
            terminal.show(f"\n{describe(profile, args.top)}")
    return 0


def _profile(model: Frontend, settings: Settings, job: Job, turns: int) -> Profile:
    from trivet.api.profiling import profile

    with terminal.progress("profiling"):
        return profile(model, settings, job.feeds, turns * TURN, job.timeout)


def _local(model: str) -> str:
    """A path that every engine can open. Reading the model has brought its external data."""
    from trivet.frontends.hub import HubFile

    return str(HubFile.parse(model).fetch() if model.startswith(HUB) else Path(model).expanduser())


def _cells(result: Result) -> tuple[str, ...]:
    speed = "" if result.speed is None else f"{result.speed:.2f}x"
    error = "" if result.error is None else f"{result.error:.1e}"
    peak = "" if result.peak_mb is None else f"{result.peak_mb:.0f}"
    return result.engine, f"{result.latency_ms:.3f}", f"{result.start_s:.2f}", peak, speed, error


def _as_json(result: Result) -> dict[str, object]:
    return asdict(result) | ({"error": "inf"} if result.error == math.inf else {})


def _peers(text: str) -> list[str]:
    names = list(dict.fromkeys(name.strip() for name in text.split(",")))
    if unknown := [name for name in names if name not in PEERS]:
        raise ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(PEERS)}")
    return names
