"""Write a model for programs that have no trivet: as code with a C header, or as StableHLO."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from trivet.api.settings import settings
from trivet.cli import arrays, options, terminal
from trivet.errors import InputError

if TYPE_CHECKING:
    from trivet.api.compiler import Frontend
    from trivet.api.exporting import Example

SUFFIXES = {"so": ".so", "object": ".o", "stablehlo": ".mlir"}
"""The formats, and the end of a file's name that chooses each. The first is the default."""


def configure(parser: ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument(
        "-o", "--output", required=True, metavar="OUT", help="the file; any header goes beside it"
    )
    parser.add_argument("--format", choices=SUFFIXES, help="default: by OUT's suffix, or else so")
    options.add_isa(parser)
    parser.add_argument("--name", help="the prefix of its functions (default: from OUT)")
    parser.add_argument("--linker", metavar="COMMAND", help="what links a shared library")
    options.add_examples(parser)


def execute(args: Namespace) -> int:
    path = Path(os.path.expanduser(args.output))  # noqa: PTH111 (Path's raises for no such user)
    implied = [name for name, suffix in SUFFIXES.items() if suffix == path.suffix]
    format = args.format or next(iter(implied or SUFFIXES))
    if format == "stablehlo":
        _stablehlo(args, path)
    else:
        _machine_code(args, path, format)
    return 0


def _stablehlo(args: Namespace, path: Path) -> None:
    from trivet.api.exporting import write_stablehlo

    if given := [f"--{x}" for x in ("isa", "name", "linker") if getattr(args, x) is not None]:
        raise InputError(f"{given[0]} is for machine code, and not StableHLO.\nFix: leave it out.")
    source = options.chosen_model(args)
    examples = _examples(args, source)
    if len(examples) > 1:
        raise InputError(
            f"StableHLO is written for one call, but {len(examples)} are given.\n"
            f"Fix: export the model once for each."
        )
    with terminal.progress("exporting"):
        program = write_stablehlo(source, path, *examples)
    size = path.stat().st_size
    axes = (n for spec in program.inputs for n in spec.shape or ())
    free = list(dict.fromkeys(n for n in axes if isinstance(n, str)))
    if args.json:
        report = {"files": {str(path): size}, "free_axes": free, "pinned": list(program.pinned)}
        terminal.show_json({"format": "stablehlo", **report})
        return
    terminal.show(f"Wrote {str(path)!r} ({size:,} bytes).")
    if free:
        terminal.show(
            f"Its axes {', '.join(map(repr, free))} are dynamic, which XLA compiles only after "
            f"shape refinement. To fix them now, give --shape or -i."
        )
    for name in program.pinned:
        terminal.show(f"It is only for this example's values of input {name!r}.")


def _machine_code(args: Namespace, path: Path, format: str) -> None:
    from trivet.api.exporting import FORMATS, Request
    from trivet.export.native.header import check_prefix, prefix_from
    from trivet.targets.cpu import isas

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
