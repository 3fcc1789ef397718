"""Write a model's code and weights, and a C header, for programs that have no trivet."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from trivet.api.settings import settings
from trivet.cli import arrays, options, terminal

if TYPE_CHECKING:
    from trivet.api.compiler import Frontend
    from trivet.api.exporting import Example

SUFFIXES = {"so": ".so", "object": ".o"}
"""The formats, and the end of a file's name that chooses each. The first is the default."""


def configure(parser: ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument(
        "-o", "--output", required=True, metavar="OUT", help="the file; its header goes beside it"
    )
    parser.add_argument("--format", choices=SUFFIXES, help="default: by OUT's suffix, or else so")
    options.add_isa(parser)
    parser.add_argument("--name", help="the prefix of its functions (default: from OUT)")
    parser.add_argument("--linker", metavar="COMMAND", help="what links a shared library")
    options.add_examples(parser)


def execute(args: Namespace) -> int:
    from trivet.api.exporting import FORMATS, Request
    from trivet.export.native.header import check_prefix, prefix_from
    from trivet.targets.cpu import isas

    path = Path(os.path.expanduser(args.output))  # noqa: PTH111 (Path's raises for no such user)
    implied = [name for name, suffix in SUFFIXES.items() if suffix == path.suffix]
    format = args.format or next(iter(implied or SUFFIXES))
    name = prefix_from(path.stem.removeprefix("lib")) if args.name is None else args.name
    check_prefix(name)
    wanted = settings("cpu", args.isa, None, None).isa
    isa, source = isas.named(wanted) if wanted else isas.host(), options.chosen_model(args)
    with terminal.progress("exporting"):
        files = FORMATS[format](
            Request(source, path, name, isa, _examples(args, source), args.linker)
        )
    sizes = {str(file): file.stat().st_size for file in files}
    if args.json:
        terminal.show_json({"format": format, "isa": isa.name, "name": name, "files": sizes})
    else:
        written = " and ".join(f"{file!r} ({size:,} bytes)" for file, size in sizes.items())
        terminal.show(f"Wrote {written}, for {isa.name}. The functions begin with {name}_.")
    return 0


def _examples(args: Namespace, source: Frontend) -> list[Example]:
    from trivet.api.exporting import Example
    from trivet.cli import shapes

    listed = [files for files in (args.input, *([file] for file in args.example)) if files]
    if not listed and not args.shape:
        return []
    model = shapes.outline(source)
    examples = [Example(shapes.complete(model, dict(args.shape)), {})] if args.shape else []
    for feeds in (arrays.read(files, model.signature) for files in listed):
        examples.append(Example({name: arrays.shape_of(x) for name, x in feeds.items()}, feeds))
    return examples
