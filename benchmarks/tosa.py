"""Races trivet against Arm's TOSA reference model, on an int8 MobileNetV2 and on given folders."""

from __future__ import annotations

import argparse
import shutil
import statistics
import subprocess
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

import numpy as np

import trivet
from benchmarks.models import mobilenet_tosa

_ROUNDS = 3


def _reference(
    program: str, folder: Path, feeds: dict[str, Any], names: list[str]
) -> tuple[float, list[Any]]:
    """Its seconds, less those that it takes to start and to read the graph, and its outputs."""
    with tempfile.TemporaryDirectory() as scratch:
        inputs, outputs = (
            [f"{side}{n}.npy" for n in range(len(x))] for side, x in (("in", feeds), ("out", names))
        )
        for file, array in zip(inputs, feeds.values(), strict=True):
            np.save(Path(scratch, file), array)
        shutil.copy(folder / "model.tosa", scratch)
        lists = {"ifm_name": feeds, "ifm_file": inputs, "ofm_name": names, "ofm_file": outputs}
        command = [program, "--tosa_file=model.tosa", "--flatbuffer_dir=.", "--output_dir=."]
        command += [f"--{option}={','.join(items)}" for option, items in lists.items()]

        def seconds(*more: str) -> float:
            began = time.perf_counter()
            subprocess.run([*command, *more], cwd=scratch, check=True, capture_output=True)
            return time.perf_counter() - began

        spent = seconds("--terminate_early") - seconds("--validate_only=1")
        return spent, [np.load(Path(scratch, file)) for file in outputs]


def _row(program: str, folder: Path) -> str:
    with np.load(folder / "inputs.npz") as arrays:
        feeds = dict(arrays)
    models = [trivet.load(folder / "model.tosa", threads=count) for count in (1, 2)]
    found, rounds = models[0].run(feeds), []
    for _ in range(_ROUNDS):
        seconds, wanted = _reference(program, folder, feeds, list(found))
        ours = (
            timeit.repeat(lambda model=x: model.run(feeds), number=1, repeat=50) for x in models
        )
        rounds.append((seconds, *map(statistics.median, ours)))
    theirs, one, two = map(statistics.median, zip(*rounds, strict=True))
    pairs = zip(found.values(), wanted, strict=True)
    error = max(abs(a.astype(float) - b).max() / abs(b.astype(float)).max() for a, b in pairs)
    native = all(step.native for step in models[0].explain().steps)
    times = " | ".join(
        f"{1e3 * seconds:,.{2 * (seconds < 0.1)}f}" for seconds in (theirs, one, two)
    )
    host = "no" if native else "yes"
    return f"| `{folder.name}` | {times} | {theirs / one:,.0f} | {error:.0e} | {host} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tosa", description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, help="each with model.tosa and inputs.npz")
    parser.add_argument("--reference", default="tosa_reference_model", help="its path")
    args = parser.parse_args()
    if (program := shutil.which(args.reference)) is None:
        parser.error("install tosa-tools in an environment of its own, and give --reference")
    print("| Model | Reference ms | 1 thread ms | 2 threads ms | Speed | Error | Host steps |")
    print("| --- " * 7 + "|")
    with tempfile.TemporaryDirectory() as built:
        mobilenet_tosa.build(mobilenet := Path(built, "mobilenet_v2_int8"))
        for folder in (mobilenet, *args.folders):
            print(_row(str(Path(program).absolute()), folder), flush=True)


if __name__ == "__main__":
    main()
