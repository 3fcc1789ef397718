"""Races trivet against llama.cpp on GGUF files, and measures what concurrent requests gain.

    python -m benchmarks.llm FILE.gguf... [--threads N]

llama-cpp-python must be built from source on the machine, or it lacks its vector kernels. The
engines take turns in fresh processes. Both pick the likeliest token, and trivet also works out its
log-probability and its text.
"""

from __future__ import annotations

import argparse
import multiprocessing
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.report import digits, header, row

PROMPT, NEW, SHORT, CROWD = 512, 64, 8, 16
Generate = Callable[[list[list[int]], int], object]


def _trivet(path: str, threads: int) -> Generate:
    import trivet

    llm = trivet.LLM(path, threads=threads, prefix_cache=False)
    return lambda prompts, count: llm.generate(
        prompts, max_tokens=count, temperature=0.0, ignore_eos=True
    )


def _llama_cpp(path: str, threads: int) -> Generate:
    import llama_cpp

    llm = llama_cpp.Llama(
        path, n_ctx=1024, n_threads=threads, n_threads_batch=threads, verbose=False
    )

    def generate(prompts: list[list[int]], count: int) -> None:
        (fed,) = prompts
        llm.reset()
        for _ in range(count):
            llm.eval(fed)
            logits = llama_cpp.llama_get_logits_ith(llm.ctx, -1)
            fed = [int(np.ctypeslib.as_array(logits, (llm.n_vocab(),)).argmax())]

    return generate


def _rates(opener: Callable[[str, int], Generate], path: str, threads: int) -> list[float]:
    """Tokens a second in prefill and in decode, and for trivet in the decode of a crowd."""
    generate, rng = opener(path, threads), np.random.default_rng(0)

    def seconds(requests: int, length: int, count: int) -> float:
        prompts = rng.integers(100, 20000, (requests, length)).tolist()
        began = time.perf_counter()
        generate(prompts, count)
        return time.perf_counter() - began

    def decode(requests: int) -> float:
        return requests * NEW / (seconds(requests, SHORT, NEW + 1) - seconds(requests, SHORT, 1))

    seconds(1, 64, 4)
    crowds = (1, CROWD) if opener is _trivet else (1,)
    return [PROMPT / seconds(1, PROMPT, 1), *map(decode, crowds)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.llm", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=2, metavar="N")
    parser.add_argument("--rounds", type=int, default=5, metavar="N")
    args = parser.parse_args()
    titles = (
        "Prefill (llama.cpp)",
        "Speed",
        "Decode (llama.cpp)",
        "Speed",
        f"{CROWD} at once",
        "Gain",
    )
    print(header("File", *titles))
    for file in args.files:
        turns: dict[object, list[list[float]]] = {_trivet: [], _llama_cpp: []}
        for opener in (_trivet, _llama_cpp) * args.rounds:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                turns[opener].append(pool.apply(_rates, (opener, str(file), args.threads)))
        ours, theirs = ([*map(statistics.median, zip(*x, strict=True))] for x in turns.values())
        pairs = zip(ours, theirs, strict=False)
        cells = [x for a, b in pairs for x in (f"{digits(a)} ({digits(b)})", f"{a / b:.2f}")]
        print(row(file.name, *cells, digits(ours[2]), f"{ours[2] / ours[1]:.1f}"), flush=True)


if __name__ == "__main__":
    main()
