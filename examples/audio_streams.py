"""Finds speech in many audio streams at once, with Silero VAD and `Model.run_batch`.

Usage: python examples/audio_streams.py [MODEL.onnx] [--streams 100] [--seconds 2]

The model ships in the silero-vad wheel: `pip install --no-deps silero-vad` leaves out PyTorch.
"""

from __future__ import annotations

import argparse
import importlib.util
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import trivet

RATE, CHUNK, CONTEXT = 16_000, 512, 64
"""The model hears 512 new samples at a time, after the last 64 that it has already heard."""
VOWELS = ((730, 1090, 2440), (270, 2290, 3010), (570, 840, 2410), (530, 1840, 2480))
"""The first three formants of each, in Hz."""

Arrays = dict[str, np.ndarray]


def installed_model() -> Path | None:
    """Finds the package without importing it, which would import PyTorch."""
    package = importlib.util.find_spec("silero_vad")
    if package is None or package.origin is None:
        return None
    return Path(package.origin).parent / "data" / "silero_vad.onnx"


def synthesize(seed: int, chunks: int) -> np.ndarray:
    """Faint noise. In odd streams a voice chants vowels over it."""
    random = np.random.default_rng(seed)
    t = np.arange(CONTEXT + chunks * CHUNK) / RATE
    audio = random.normal(0, 0.002, t.size)
    if seed % 2:
        pitch = random.uniform(100, 200) * (1 + 0.15 * np.sin(2 * np.pi * 1.3 * t))
        phase = 2 * np.pi * np.cumsum(pitch) / RATE
        syllable = (4 * t).astype(int)
        formants = random.choice(VOWELS, syllable[-1] + 1)[syllable].T
        for harmonic in range(1, 25):
            gain = (1 / (1 + ((harmonic * pitch - formants) / 90) ** 2)).sum(0) / harmonic
            audio += 0.3 * gain * np.sin(harmonic * phase) * np.abs(np.sin(4 * np.pi * t))
    return audio.astype(np.float32)


def listen(run: Callable[[list[Arrays]], list[Arrays]], streams: list[np.ndarray]) -> np.ndarray:
    """The probability of speech in each chunk of each stream. Each stream has its own state."""
    rate, probabilities = np.array(RATE, np.int64), []
    states = [np.zeros((2, 1, 128), np.float32) for _ in streams]
    for start in range(0, len(streams[0]) - CONTEXT, CHUNK):
        results = run(
            [
                {"input": audio[None, start : start + CONTEXT + CHUNK], "state": state, "sr": rate}
                for audio, state in zip(streams, states, strict=True)
            ]
        )
        states = [result["stateN"] for result in results]
        probabilities.append([result["output"][0, 0] for result in results])
    return np.array(probabilities).T


def main() -> None:
    parser = argparse.ArgumentParser(description="Find speech in many audio streams at once.")
    parser.add_argument("model", nargs="?", type=Path, default=installed_model())
    parser.add_argument("--streams", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=2)
    args = parser.parse_args()
    if args.model is None:
        parser.error("give the path of silero_vad.onnx, or run: pip install --no-deps silero-vad")
    chunks = int(args.seconds * RATE) // CHUNK
    if min(args.streams, chunks) < 1:
        parser.error(f"it takes at least one stream of {CHUNK / RATE} seconds")

    model = trivet.load(args.model)
    streams = [synthesize(seed, chunks) for seed in range(args.streams)]
    listen(model.run_batch, [audio[: CONTEXT + CHUNK] for audio in streams])  # a warm-up
    print(f"Batching: {model.explain().batching}")

    began = time.perf_counter()
    together = listen(model.run_batch, streams)
    between = time.perf_counter()
    alone = listen(lambda callers: [model.run(feeds) for feeds in callers], streams)
    ended = time.perf_counter()

    speaking = (together > 0.5).any(axis=1).sum()
    print(f"Speech in {speaking} of {args.streams} streams of {chunks * CHUNK / RATE:.1f} s.")
    print(f"  run_batch:  {1e3 * (between - began):7.1f} ms")
    print(f"  one by one: {1e3 * (ended - between):7.1f} ms")
    if together.tobytes() != alone.tobytes():
        sys.exit("Some stream's bits differ from those that it has alone.")
    print("Every stream has the same bits as it has alone.")


if __name__ == "__main__":
    try:
        main()
    except trivet.Error as error:
        sys.exit(str(error))
