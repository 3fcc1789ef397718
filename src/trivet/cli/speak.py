"""Speak a text in a Piper voice, into an audio file."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import trivet
from trivet.cli import options, terminal

_MARKS = {
    "wav": b"RIFF",
    "mp3": b"ID3",
    "flac": b"fLaC",
    "opus": b"OggS",
    "aac": b"\xff\xf1",
    "pcm": b"",
}
"""How a file of each format begins. A file that begins otherwise is not written over."""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "voice", metavar="VOICE", help="a voice's .onnx file, or a name: en_US-ljspeech-medium"
    )
    parser.add_argument("text", metavar="TEXT", help="what to say, or - to read that from stdin")
    parser.add_argument(
        "-o", "--output", required=True, metavar="OUT.wav", help="the file to write"
    )
    parser.add_argument("--format", choices=_MARKS, help="default: as the file's name ends")
    parser.add_argument("--speed", type=options.real, default=1.0, help="from 0.25 to 4")
    parser.add_argument("--speaker", help="a name or a number, for a voice that has several")
    parser.add_argument("--seed", type=int, help="each gives another reading")
    options.add_settings(parser)


def execute(args: Namespace) -> int:
    from trivet.export.files import replacing

    path = Path(args.output)
    ending = path.suffix[1:].lower()
    format = args.format or {"ogg": "opus", "": "wav"}.get(ending, ending)
    if format not in _MARKS:
        raise trivet.InputError(
            f"{args.output!r} does not end in the name of a format.\n"
            f"Fix: end it in one of {', '.join(_MARKS)}, or give --format."
        )
    text = sys.stdin.buffer.read().decode("utf-8-sig", "replace") if args.text == "-" else args.text
    with replacing({path: _MARKS[format]}) as (draft,):
        with terminal.progress("loading"):
            speaker = trivet.Speaker(args.voice, **options.keywords(args))
        with terminal.progress("speaking"):
            speech = speaker.speak(text, speed=args.speed, speaker=args.speaker, seed=args.seed)
        if not len(speech.samples):
            raise trivet.InputError("the text has nothing to say.\nFix: give it some words.")
        draft.write_bytes(speech.encode(format))
    if args.json:
        terminal.show_json({"file": args.output, "duration": speech.duration, "rate": speech.rate})
    else:
        terminal.show(f"{args.output}: {speech.duration:.1f} s")
    return 0
