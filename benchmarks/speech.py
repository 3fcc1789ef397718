"""Holds Whisper's transcripts to those of transformers, and times both on the same samples.

    python -m benchmarks.speech --peer PYTHON [--model openai/whisper-tiny] [--threads 2]

PYTHON has torch and transformers, and runs this file too. The speech is made by a Piper voice and
by espeak-ng. The exit status is 1 if any transcript differs.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

RATE = 16_000
SHORT = "The quick brown fox jumps over the lazy dog. Then it sleeps until the morning comes."
FRENCH = "Bonjour tout le monde. Il fait très beau aujourd'hui, et nous allons à la plage."
CASES = [
    ("short", {}),
    ("short", {"timestamps": True}),
    ("short", {"prompt": "A fable about a fox."}),
    ("french", {}),
    ("french", {"language": "fr", "task": "translate"}),
    ("window", {}),
    ("window", {"timestamps": True}),
    ("long", {}),
]


def recordings():
    import trivet
    from trivet.llm.speech.audio import sounds
    from trivet.llm.speech.ffmpeg import resampled

    speaker = trivet.Speaker("en_US-ljspeech-medium")
    words = (Path(__file__).parents[1] / "LICENSE").read_text().split()[20:]
    command = ["espeak-ng", "-v", "fr", "-s", "140", "--stdin", "--stdout"]
    audio = {
        "short": speaker.speak(SHORT),
        "french": subprocess.run(command, input=FRENCH.encode(), capture_output=True).stdout,
        "window": speaker.speak(" ".join(words[:55])),
        "long": speaker.speak(" ".join(words[:450])),
    }
    return {name: np.concatenate([*resampled(sounds(x), RATE)]) for name, x in audio.items()}


def ours(args):
    import trivet

    model = trivet.Transcriber(args.model, threads=args.threads)

    def transcribe(samples, **options):
        found = model.transcribe((samples, RATE), **options)
        return found.text, [round(x.start, 2) for x in found.segments]

    return transcribe


def theirs(args):
    import torch
    from transformers import WhisperForConditionalGeneration, WhisperProcessor, logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    torch.set_num_threads(args.threads)
    processor = WhisperProcessor.from_pretrained(args.model)
    model = WhisperForConditionalGeneration.from_pretrained(args.model, dtype=torch.float32)

    def transcribe(samples, timestamps=False, prompt=None, **options):
        is_long = len(samples) > 30 * RATE
        whole = {"truncation": False, "padding": "longest"} if is_long else {}
        inputs = processor(samples, sampling_rate=RATE, return_tensors="pt", **whole)
        if prompt is not None:
            options["prompt_ids"] = processor.get_prompt_ids(prompt, return_tensors="pt")
        found = model.generate(
            **inputs, **options, return_timestamps=timestamps or is_long, return_segments=True
        )
        text = processor.decode(found["sequences"][0], skip_special_tokens=True)
        return text.strip(), [round(float(x["start"]), 2) for x in found["segments"][0]]

    return transcribe


def measured(transcribe, audio, rounds):
    """Each case's text, the starts of its segments, and its least time."""
    transcribe(audio["short"])
    for name, options in CASES:
        times = []
        for _ in range(rounds):
            start = time.perf_counter()
            text, starts = transcribe(audio[name], **options)
            times.append(time.perf_counter() - start)
        yield [text, starts, min(times)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer", default=sys.executable, help="a Python with transformers")
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--recordings", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.recordings:
        print(json.dumps([*measured(theirs(args), dict(np.load(args.recordings)), args.rounds)]))
        return 0
    audio = recordings()
    found = [*measured(ours(args), audio, args.rounds)]
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, **audio)
        command = [args.peer, "-P", __file__, *sys.argv[1:], "--recordings", file.name]
        wanted = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    print("| Audio | Options | Words | Text and times | trivet, s | transformers, s |")
    print("| --- " * 6 + "|")
    for (name, options), one, other in zip(CASES, found, wanted, strict=True):
        same = "equal" if one[:2] == other[:2] else f"{one[:2]} against {other[:2]}"
        print(
            f"| {name}, {len(audio[name]) / RATE:.0f} s | {', '.join(options)} "
            f"| {len(one[0].split())} | {same} | {one[2]:.2f} | {other[2]:.2f} |"
        )
    return int([x[:2] for x in found] != [x[:2] for x in wanted])


if __name__ == "__main__":
    sys.exit(main())
