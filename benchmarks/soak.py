"""Checks that memory stays flat over many calls of changing shapes, and many loads and drops."""

from __future__ import annotations

import argparse
import gc
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

import trivet

CALLERS = 4
_STAGES = 10
"""Memory is read after each of this many equal parts of the work."""
_ALLOWED_MB = 2.0
_WORDS, _WIDTH = 4096, 32
_GRAPH = """<ir_version: 10, opset_import: ["": 21]>
soak (int64[batch, length] ids) => (float[batch, length, 32] mixed, int64[2, found] marked) {
    x = Gather(words, ids)
    keys = Transpose<perm = [0, 2, 1]>(x)
    scores = MatMul(x, keys)
    weights = Softmax(scores)
    mixed = MatMul(weights, x)
    marked = NonZero(ids)
}"""


class Reading(NamedTuple):
    megabytes: float
    """Resident, after a collection of cycles."""
    mappings: int
    files: int


def read() -> Reading:
    gc.collect()
    process = Path("/proc/self")
    pages = int((process / "statm").read_text().split()[1])
    mappings = len((process / "maps").read_text().splitlines())
    files = len(list((process / "fd").iterdir()))
    return Reading(pages * os.sysconf("SC_PAGE_SIZE") / 2**20, mappings, files)


def write_model(path: Path) -> None:
    """An embedding and attention, and an output whose size depends on data."""
    proto = onnx.parser.parse_model(_GRAPH)
    words = np.random.default_rng(0).standard_normal((_WORDS, _WIDTH), np.float32)
    proto.graph.initializer.append(numpy_helper.from_array(words, "words"))
    onnx.save(proto, path)


def calls(path: Path, count: int) -> list[Reading]:
    """Calls from several threads, with more shapes than a model remembers. Some of them fail."""
    model = trivet.load(path, threads=2)

    def caller(seed: int) -> None:
        random = np.random.default_rng(seed)
        for turn in range(count // _STAGES // CALLERS):
            ids = random.integers(0, _WORDS, (random.integers(1, 9), random.integers(1, 65)))
            if turn % 50 == 49:
                with suppress(trivet.InputError):
                    model.run({"ids": ids + _WORDS})
            else:
                assert model.run({"ids": ids})["marked"].shape == (2, np.count_nonzero(ids))

    readings = []
    with ThreadPoolExecutor(CALLERS) as threads:
        for stage in range(_STAGES):
            list(threads.map(caller, range(stage * CALLERS, (stage + 1) * CALLERS)))
            readings.append(read())
    return readings


def rounds(path: Path, count: int) -> list[Reading]:
    """Loads a model, runs it and drops it."""
    feeds, readings = {"ids": np.ones((64, 64), np.int64)}, []
    for _ in range(_STAGES):
        for _ in range(count // _STAGES):
            trivet.load(path, threads=2).run(feeds)
        readings.append(read())
    return readings


def is_flat(readings: list[Reading]) -> bool:
    """From the second stage on, by when every cache of the process has filled."""
    first, last = readings[1], readings[-1]
    grown = last.megabytes - first.megabytes
    return grown < _ALLOWED_MB and last.mappings <= first.mappings + 8 and last.files <= first.files


def _apart(work: Callable[[Path, int], list[Reading]], path: Path, count: int) -> list[Reading]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, path, count).result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", nargs="?", help="not used: it has a model of its own")
    parser.add_argument("--calls", type=int, default=100_000, metavar="N")
    parser.add_argument("--rounds", type=int, default=200, metavar="N")
    args, flat = parser.parse_args(), True
    print("| Work | MB after a fifth | MB at the end | Flat |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        write_model(path := Path(folder, "model.onnx"))
        cache, loads = str(Path(folder, "cache")), f"{args.rounds:,} rounds of load, run and drop"
        for title, work, count, setting in [
            (f"{args.calls:,} calls from {CALLERS} threads", calls, args.calls, cache),
            (f"{loads}, from the cache", rounds, args.rounds, cache),
            (f"{loads}, compiling each time", rounds, args.rounds, "off"),
        ]:
            os.environ["TRIVET_CACHE"] = setting
            readings = _apart(work, path, count)
            flat &= is_flat(readings)
            cells = f"{readings[1].megabytes:.1f} | {readings[-1].megabytes:.1f}"
            print(f"| {title} | {cells} | {'yes' if is_flat(readings) else '**no**'} |", flush=True)
    return int(not flat)


if __name__ == "__main__":
    sys.exit(main())
