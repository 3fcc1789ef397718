"""Validate a model, and list all that is wrong or unsupported."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from trivet import Error
from trivet.api.loading import frontend
from trivet.cli import options, terminal

_BULLET = "  - "


def configure(parser: ArgumentParser) -> None:
    options.add_model(parser)


def execute(args: Namespace) -> int:
    from trivet.cli.shapes import outline
    from trivet.ir.verifier import verify

    try:
        with terminal.progress("checking"):
            model = outline(frontend(args.model))
            if model.module is not None:
                verify(model.module, "import")
    except Error as error:
        if not args.json:
            raise
        kind, message = terminal.error_kind(error), str(error)
        terminal.show_json(
            {"ok": False, "error": kind, "message": message, "problems": _problems(message)}
        )
        return 1
    specs, outputs = model.signature.inputs, [spec.name for spec in model.signature.outputs]
    if args.json:
        inputs = [{**asdict(spec), "dtype": str(spec.dtype)} for spec in specs]
        report = {"inputs": inputs, "outputs": outputs, "deferred": model.deferred}
        terminal.show_json({"ok": True, "problems": [], **report})
    else:
        rows = [*(("  input", str(spec)) for spec in specs), *(("  output", y) for y in outputs)]
        verdict = "is valid, and trivet can run it"
        if model.deferred:
            verdict = f"is valid as far as can be told before it is called: {model.deferred}"
        terminal.show(f"{args.model!r} {verdict}.\n{terminal.table(rows)}")
    return 0


def _problems(message: str) -> list[str]:
    lines = message.split("\n")
    return [line.removeprefix(_BULLET) for line in lines if line.startswith(_BULLET)] or lines[:1]
