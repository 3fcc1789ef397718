"""Time a model, side by side with other engines."""

from __future__ import annotations

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import asdict
from pathlib import Path

from trivet.api.loading import frontend
from trivet.cli import arrays, feeds, options, terminal
from trivet.cli.bench.race import Result, race
from trivet.cli.engines.openers import PEERS, Job, require


def configure(parser: ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument(
        "--against", type=_peers, default=[], metavar="PEERS", help=f"any of {','.join(PEERS)}"
    )
    parser.add_argument(
        "--turns", type=options.count, default=20, metavar="N", help="for each engine (default: 20)"
    )
    options.add_inputs(parser)
    options.add_timeout(parser)
    options.add_settings(parser)


def execute(args: Namespace) -> int:
    for peer in args.against:
        require(peer)
    settings = options.chosen_settings(args)
    inputs = feeds.gather(args, frontend(args.model))
    job = Job(_local(args.model), inputs, settings, args.timeout)
    results, failures = race(job, args.against, args.turns)
    if args.json:
        terminal.show_json(
            {
                "threads": settings.threads,
                "turns": args.turns,
                "seeded": not args.input,
                "shapes": {name: arrays.shape_of(item) for name, item in inputs.items()},
                "engines": [_as_json(result) for result in results],
                "failed": failures,
            }
        )
    else:
        header = ("engine", "latency ms", "start s", "trivet's speed", "trivet's error")
        rows = [row[: 5 if len(results) > 1 else 3] for row in (header, *map(_cells, results))]
        terminal.show(f"{terminal.table(rows)}\n\nthreads: {settings.threads}, turns: {args.turns}")
        for peer, reason in failures.items():
            terminal.show(f"{peer} could not run this model: {reason}")
    return 0


def _local(model: str) -> str:
    """A path that every engine can open. Reading the model has brought its external data."""
    from trivet.frontends.hub import SCHEME, HubFile

    return str(
        HubFile.parse(model).fetch() if model.startswith(SCHEME) else Path(model).expanduser()
    )


def _cells(result: Result) -> tuple[str, ...]:
    speed = "" if result.speed is None else f"{result.speed:.2f}x"
    error = "" if result.error is None else f"{result.error:.1e}"
    return result.engine, f"{result.latency_ms:.3f}", f"{result.start_s:.2f}", speed, error


def _as_json(result: Result) -> dict[str, object]:
    return asdict(result) | ({"error": "inf"} if result.error == math.inf else {})


def _peers(text: str) -> list[str]:
    names = list(dict.fromkeys(name.strip() for name in text.split(",")))
    if unknown := [name for name in names if name not in PEERS]:
        raise ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(PEERS)}")
    return names
