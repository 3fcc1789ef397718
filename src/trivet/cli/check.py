"""Validate a model, and list all that is wrong or unsupported."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from trivet import Error
from trivet.api.loading import frontend
from trivet.cli import options, terminal

_BULLET = "  - "


def configure(parser: ArgumentParser) -> None:
    options.add_model(parser)


def execute(args: Namespace) -> int:
    from trivet.cli.shapes import declared_inputs
    from trivet.ir.sizes import Sizes
    from trivet.ir.verifier import verify

    try:
        with terminal.progress("checking"):
            module = frontend(args.model)(Sizes())
            verify(module, "import")
    except Error as error:
        if not args.json:
            raise
        kind, message = terminal.error_kind(error), str(error)
        terminal.show_json(
            {"ok": False, "error": kind, "message": message, "problems": _problems(message)}
        )
        return 1
    specs, outputs = declared_inputs(module), module.output_names
    if args.json:
        inputs = [{"name": x.name, "dtype": str(x.dtype), "shape": x.shape} for x in specs]
        terminal.show_json({"ok": True, "problems": [], "inputs": inputs, "outputs": outputs})
    else:
        rows = [*(("  input", str(spec)) for spec in specs), *(("  output", y) for y in outputs)]
        terminal.show(f"{args.model!r} is valid, and trivet can run it.\n{terminal.table(rows)}")
    return 0


def _problems(message: str) -> list[str]:
    lines = message.split("\n")
    return [line.removeprefix(_BULLET) for line in lines if line.startswith(_BULLET)] or lines[:1]
