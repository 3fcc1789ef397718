"""Start-up, memory, and sharing the cores with other processes, all beside ONNX Runtime."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np

from benchmarks.report import Setup, digits, header, row
from trivet.cli.engines.process import Job, started

_ENGINES = ("trivet", "onnxruntime")
_WORKERS = 8
_SHIFT = 1.5
"""The seconds for which the workers run together."""
_LONGEST_CALL = _SHIFT / _WORKERS / 4
"""Slower models would make too few calls in a shift."""


def start(setup: Setup) -> Iterator[str]:
    yield (
        "Start is from importing the engine to its first answer, in a new process that has NumPy. "
        "A warm one finds the model in the disk cache, and a cold one compiles it. The limit for "
        "that is 10 times ONNX Runtime's start plus 3 s. Memory is the process's peak after some "
        "calls. Figures past their limit are in bold.\n"
    )
    yield header(
        *("Model", "Warm s", "ONNX Runtime s", "Cold s", "Limit s"),
        *("Warm MB", "ONNX Runtime MB", "Cold MB"),
    )
    for case in setup.zoo:
        job = Job(case.path, case.feeds(), setup.threads)
        with tempfile.TemporaryDirectory() as cache:
            cold_s, cold_mb = _start("trivet", job, cache)
            rounds = [
                [_start(engine, job, cache) for engine in _ENGINES]
                for _ in range(-(-setup.rounds // 3))
            ]
        (warm_s, warm_mb), (peer_s, peer_mb) = np.median(rounds, axis=0)
        yield row(
            f"`{case.name}`",
            *_beside(warm_s, peer_s),
            *_beside(cold_s, 10 * peer_s + 3),
            *_beside(warm_mb, peer_mb),
            digits(cold_mb),
        )


def workers(setup: Setup) -> Iterator[str]:
    yield (
        f"Calls a second in all, of {_WORKERS} processes that each keep their engine's default "
        f"threads. Models that take over {1e3 * _LONGEST_CALL:.0f} ms a call are left out.\n"
    )
    yield header("Model", "trivet", "ONNX Runtime", "Speed")
    for case in setup.zoo:
        job = Job(case.path, case.feeds())
        with started("trivet", job) as alone:
            if np.median(alone.turn()) > _LONGEST_CALL:
                continue
        with ExitStack() as stack, ThreadPoolExecutor(_WORKERS) as pool:
            crews = [
                [stack.enter_context(started(engine, job)) for _ in range(_WORKERS)]
                for engine in _ENGINES
            ]
            rounds = [
                [sum(pool.map(lambda one: 1 / one.turn(_SHIFT).mean(), crew)) for crew in crews]
                for _ in range(-(-setup.rounds // 5))
            ]
        ours, theirs = np.median(rounds, axis=0)
        yield row(f"`{case.name}`", digits(ours), digits(theirs), f"{ours / theirs:.2f}")


def _start(name: str, job: Job, cache: str) -> tuple[float, float]:
    with started(name, job, {"TRIVET_CACHE": cache}) as engine:
        engine.turn()
        return engine.start_s, engine.peak_mb() or np.nan


def _beside(figure: float, limit: float) -> tuple[str, str]:
    return f"**{digits(figure)}**" if figure > limit else digits(figure), digits(limit)
