"""Download a model from the hub, with only the files that it needs, for use with no network."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from trivet.cli import terminal


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="owner/repo[@revision], hf://owner/repo/file, or a voice"
    )


def execute(args: Namespace) -> int:
    from trivet.llm.pulling import pull

    path, size = pull(args.model)
    if args.json:
        terminal.show_json({"model": args.model, "path": str(path), "bytes": size})
    else:
        terminal.show(str(path))
    return 0
