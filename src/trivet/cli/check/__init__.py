"""Validate a model, and list all that is wrong or unsupported."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from trivet import Error, InputError, Model
from trivet.api.settings import settings
from trivet.api.source import Source
from trivet.cli import arrays, checkpoints, options, terminal
from trivet.runtime.executable import Signature

if TYPE_CHECKING:
    from trivet.cli.checkpoints.subjects import Subject
    from trivet.cli.shapes import Outline

_BULLET = "  - "


def configure(parser: ArgumentParser) -> None:
    either = parser.add_mutually_exclusive_group(required=True)
    either.add_argument("model", nargs="?", metavar="MODEL", help=checkpoints.MODEL)
    either.add_argument(
        "--conditions",
        nargs="*",
        type=_operator,
        metavar="OPERATOR",
        help="list what TOSA asks of these operators, or of all",
    )
    options.add_files(parser)
    options.add_level(parser)
    parser.add_argument(
        "--profiles",
        type=lambda text: [name.strip() for name in text.split(",")],
        metavar="PRO-INT,...",
        help="the profiles and extensions that a TOSA graph may use (default: all)",
    )
    parser.add_argument(
        "--strict", action="store_true", help="fail if a TOSA graph's result is unpredictable"
    )
    options.add_timeout(parser)
    checkpoints.add_options(parser)


def execute(args: Namespace) -> int:
    from trivet.cli.check import conditions, graphs

    if args.model is None:
        conditions.show(args.conditions, args.json)
        return 0
    tosa = False
    try:
        if (subject := checkpoints.chosen(args)) is not None:
            _show_checkpoint(args, subject)
            return 0
        with terminal.progress("checking"):
            source = options.chosen_model(args)
            tosa = source.is_tosa
            found = graphs.examine(args, source) if tosa else None
            model = found.model if found else _examine(args, source)
    except Error as error:
        if not args.json:
            raise
        lines = _problems(str(error))
        problems = [graphs.unexplained(error, line) for line in lines] if tosa else lines
        terminal.show_json({**_failure(error), "problems": problems})
        return 1
    failure = found.failure if found else None
    if args.json:
        report = {"ok": True, "problems": [], **(_as_json(model) if model else {})}
        report |= _failure(failure) if failure else {}
        terminal.show_json(report | (found.to_dict() if found else {}))
        return int(failure is not None)
    rows = _rows(model.signature) if model else []
    terminal.show(found.describe(rows) if found else _describe(args, model, rows))
    if failure is not None:
        raise failure
    return 0


def _show_checkpoint(args: Namespace, subject: Subject) -> None:
    with terminal.progress("checking"):
        facts = {"kind": subject.kind, **subject.facts()}
    if args.json:
        terminal.show_json({"ok": True, "problems": [], **facts})
    else:
        terminal.show(f"{args.model!r} is valid, and trivet can run it.")
        terminal.show(checkpoints.describe(facts))


def _examine(args: Namespace, source: Source) -> Outline:
    from trivet.cli.shapes import verified

    if args.profiles is not None:
        raise InputError(
            f"{args.model!r} is not a TOSA file, and only those have profiles.\n"
            f"Fix: leave out --profiles."
        )
    model = verified(source)
    if args.input:
        feeds = arrays.read(args.input, model.signature)
        Model(source, settings("cpu", None, None, None)).run(feeds, timeout=args.timeout)
    return model


def _describe(args: Namespace, model: Outline | None, rows: list[tuple[str, str]]) -> str:
    verdict = "is valid, and trivet can run it"
    if args.input:
        verdict = "is valid, and ran on these inputs"
    elif model and model.deferred:
        verdict = f"is valid as far as can be told before it is called: {model.deferred}"
    return f"{args.model!r} {verdict}.\n{terminal.table(rows)}"


def _rows(signature: Signature) -> list[tuple[str, str]]:
    return [
        *(("  input", str(spec)) for spec in signature.inputs),
        *(("  output", spec.name) for spec in signature.outputs),
        *(("  variable", str(variable.spec)) for variable in signature.variables),
    ]


def _as_json(model: Outline) -> dict[str, Any]:
    signature = model.signature
    inputs, variables = (
        [{**asdict(spec), "dtype": str(spec.dtype)} for spec in specs]
        for specs in (signature.inputs, [variable.spec for variable in signature.variables])
    )
    outputs = [spec.name for spec in signature.outputs]
    report = {"inputs": inputs, "outputs": outputs, "deferred": model.deferred}
    return report | ({"variables": variables} if variables else {})


def _failure(error: Error) -> dict[str, Any]:
    return {"ok": False, "error": terminal.error_kind(error), "message": str(error)}


def _problems(message: str) -> list[str]:
    lines = message.split("\n")
    return [line.removeprefix(_BULLET) for line in lines if line.startswith(_BULLET)] or lines[:1]


def _operator(text: str) -> str:
    from difflib import get_close_matches

    from trivet.frontends.tosa.rules import RULES

    if (name := text.upper().removeprefix("TOSA.")) not in RULES:
        close = "".join(f", but has {x}" for x in get_close_matches(name, list(RULES), n=1))
        raise ArgumentTypeError(f"TOSA 1.0 has no operator {text!r}{close}")
    return name
