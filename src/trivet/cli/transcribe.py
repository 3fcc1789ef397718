"""Write down the speech in an audio file, with a Whisper model."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace

import trivet
from trivet.cli import options, terminal


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a name such as openai/whisper-tiny, or a folder"
    )
    parser.add_argument("file", metavar="FILE", help="an audio file, or - to read one from stdin")
    parser.add_argument(
        "--format", choices=("text", "json", "srt", "vtt"), default="text", help="default: text"
    )
    parser.add_argument("--language", help="the one that is spoken, such as en (default: detected)")
    parser.add_argument(
        "--task",
        choices=("transcribe", "translate"),
        default="transcribe",
        help="translate: to English",
    )
    parser.add_argument("--prompt", help="text that might come before, to show names and style")
    parser.add_argument(
        "--timestamps",
        action="store_true",
        help="find segments even in 30 s or less, as subtitles do",
    )
    options.add_quantize(parser)
    options.add_settings(parser)


def execute(args: Namespace) -> int:
    format = "json" if args.json else args.format
    with terminal.progress("loading"):
        model = trivet.Transcriber(args.model, quantize=args.quantize, **options.keywords(args))
    with terminal.progress("listening"):
        transcript = model.transcribe(
            sys.stdin.buffer if args.file == "-" else args.file,
            language=args.language,
            task=args.task,
            prompt=args.prompt,
            timestamps=args.timestamps or format in ("srt", "vtt"),
        )
    if format == "json":
        terminal.show_json(transcript.to_dict())
        return 0
    subtitles = {"srt": transcript.to_srt, "vtt": transcript.to_vtt}
    text = subtitles[format]() if format in subtitles else transcript.text
    with terminal.flowing() as flow:
        flow(text.removesuffix("\n"), sys.stdout)
    return 0
