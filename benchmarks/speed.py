"""Latency beside the faster peer's. A section gives its Markdown line by line, as it measures."""

from __future__ import annotations

import statistics
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

import trivet
from benchmarks.models import Case
from benchmarks.report import NAMES, Setup, digits, header, row
from trivet.cli.bench.race import race
from trivet.cli.engines.process import Job
from trivet.targets.cpu import isas

_BATCH = 16
_SUBNORMALS = (
    "A tenth of `ocr_det`'s weights are subnormal, which slows ONNX Runtime about threefold. "
    "trivet zeroes them."
)


def usual(setup: Setup) -> Iterator[str]:
    yield from _races(setup, _jobs(setup.zoo, setup.threads))


def one_thread(setup: Setup) -> Iterator[str]:
    yield from _races(setup, _jobs(setup.zoo, 1))


def batched(setup: Setup) -> Iterator[str]:
    jobs = {
        name: replace(
            job, feeds={key: np.concatenate([x] * _BATCH) for key, x in job.feeds.items()}
        )
        for name, job in _jobs(setup.zoo, setup.threads).items()
        if _has_batch_axis(job)
    }
    yield f"The models whose every input starts with a free axis, at {_BATCH} rows.\n"
    yield from _races(replace(setup, rounds=-(-setup.rounds // 3)), jobs)


def avx2(setup: Setup) -> Iterator[str]:
    if "avx2" not in [isa.name for isa in isas.runnable()[1:]]:
        yield "Not measured: this machine has nothing above AVX2 to leave out."
        return
    yield (
        "OpenVINO is held to AVX2 by `ONEDNN_MAX_CPU_ISA`. ONNX Runtime has no such setting, so "
        "it uses all that this machine has, and does not count towards the speed.\n"
    )
    yield from _races(setup, _jobs(setup.zoo, setup.threads, "avx2"), unfair="onnxruntime")


def others(setup: Setup) -> Iterator[str]:
    yield from _races(setup, _jobs(setup.others, setup.threads))


def overhead(setup: Setup) -> Iterator[str]:
    import onnx

    text = '<ir_version: 10, opset_import: ["": 20]> g (float[n] x) => (float[n] y) { y = Relu(x) }'
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(onnx.parser.parse_model(text), path := Path(folder, "model.onnx"))
        job = Job(str(path), {"x": np.ones(4, np.float32)}, setup.threads)
        results, _ = race(job, setup.peers, setup.rounds)
    yield "One call from Python, of one node on four elements.\n"
    yield header(*(f"{NAMES[result.engine]} µs" for result in results))
    yield row(*(digits(1e3 * result.latency_ms) for result in results))


def _jobs(cases: Sequence[Case], threads: int, isa: str | None = None) -> dict[str, Job]:
    return {case.name: Job(case.path, case.feeds(), threads, isa) for case in cases}


def _has_batch_axis(job: Job) -> bool:
    return all(
        spec.shape and isinstance(spec.shape[0], str) for spec in trivet.load(job.path).inputs
    )


def _races(setup: Setup, jobs: Mapping[str, Job], unfair: str = "") -> Iterator[str]:
    if not jobs or not setup.peers:
        yield f"Not measured: there is no {'peer' if jobs else 'model'} for it."
        return
    engines, speeds, notes = ["trivet", *setup.peers], {}, []
    yield header("Model", *(f"{NAMES[engine]} ms" for engine in engines), "Speed", "Error")
    for name, job in jobs.items():
        results, failures = race(job, setup.peers, setup.rounds)
        times = {result.engine: digits(result.latency_ms) for result in results}
        cells = [times.get(engine, "failed") for engine in engines]
        if ratios := [peer.speed for peer in results if peer.speed and peer.engine != unfair]:
            speeds[name] = min(ratios)
        error = f"{results[1].error:.0e}" if results[1:] else ""
        yield row(f"`{name}`", *cells, f"{speeds[name]:.2f}" if ratios else "", error)
        notes += [
            f"{NAMES[peer]} cannot run `{name}`: {why[:200]}" for peer, why in failures.items()
        ]
    if speeds:
        mean, worst = (
            statistics.geometric_mean(speeds.values()),
            min(speeds, key=speeds.__getitem__),
        )
        yield f"\nThe geometric mean is {mean:.2f}, the least {speeds[worst]:.2f} (`{worst}`)."
    if "ocr_det" in jobs and "onnxruntime" in setup.peers:
        yield _SUBNORMALS
    yield from notes
