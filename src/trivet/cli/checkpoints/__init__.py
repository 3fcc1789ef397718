"""Lets `check`, `explain` and `bench` take checkpoints, each of which is one graph or several."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from typing import TYPE_CHECKING

from trivet import InputError
from trivet.cli import options, terminal
from trivet.llm.kinds import is_graph, kind_of

if TYPE_CHECKING:
    from trivet.cli.checkpoints.subjects import Subject

MODEL = f"{options.MODEL}; or a checkpoint: a hub name, a folder or a .gguf file"
_OWN = "quantize", "context", "part", "tokens", "generate", "requests"
_OTHERS = "input", "against", "timeout", "profiles", "strict"
"""The options that only checkpoints take, and those that only graphs do."""


def add_options(parser: ArgumentParser) -> None:
    options.add_quantize(parser)
    parser.add_argument(
        "--context", type=options.count, metavar="N", help="the most tokens (default: the model's)"
    )


def chosen(args: Namespace) -> Subject | None:
    """None for a lone graph, whose address is then in `args.model`."""
    if not is_graph(args.model):
        with terminal.progress("reading"):
            kind = kind_of(args.model)
        if kind != "voice":
            from trivet.cli.checkpoints.subjects import SUBJECTS

            refuse(args, _OTHERS, "is a checkpoint")
            return SUBJECTS[kind](args, kind)
        from trivet.llm.speech.voices import address_of

        args.model = address_of(args.model)
    refuse(args, _OWN, "is not a checkpoint")
    return None


def describe(facts: Mapping[str, object]) -> str:
    def shown(value: object) -> str:
        return {True: "yes", False: "no"}[value] if isinstance(value, bool) else str(value)

    return terminal.table([(f"  {name.replace('_', ' ')}", shown(x)) for name, x in facts.items()])


def refuse(args: Namespace, names: tuple[str, ...], reason: str) -> None:
    for name in names:
        if getattr(args, name, None):
            raise InputError(
                f"{args.model!r} {reason}, so --{name} does not apply.\nFix: leave that out."
            )
