"""Show a model's plan and memory, or its text at any stage of compiling."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trivet import InputError, Model, Plan
from trivet.api.source import Source
from trivet.cli import checkpoints, feeds, options, terminal

if TYPE_CHECKING:
    from trivet.cli.checkpoints.subjects import Subject


def configure(parser: ArgumentParser) -> None:
    options.add_model(parser, checkpoints.MODEL)
    options.add_inputs(parser)
    either = parser.add_mutually_exclusive_group()
    either.add_argument(
        "--rejected", action="store_true", help="list the providers passed over, and why"
    )
    either.add_argument(
        "--stage",
        type=_stage,
        help="print this in place of the plan, for any machine's --isa: "
        "imported, expanded, recovered, simplified, fused, kernels, llvm or assembly",
    )
    either.add_argument(
        "--html", type=Path, metavar="FILE", help="write a page with all of it, and a profile"
    )
    options.add_timeout(parser)
    options.add_settings(parser)
    checkpoints.add_options(parser)
    parser.add_argument("--part", help="which of a checkpoint's graphs (default: its main one)")
    parser.add_argument(
        "--tokens", type=options.count, metavar="N", help="in a checkpoint's call, for --html"
    )
    parser.set_defaults(generate=None)


def execute(args: Namespace) -> int:
    subject = checkpoints.chosen(args)
    if args.stage:
        _show_stage(args, subject)
    elif args.html:
        from trivet.cli import page

        page.write(args, subject)
    elif subject is None:
        _show_plan(args)
    else:
        _show_checkpoint(args, subject)
    return 0


def _show_checkpoint(args: Namespace, subject: Subject) -> None:
    from trivet.cli.shapes import complete, outline

    with terminal.progress("compiling"):
        part = subject.part()
        facts = {"kind": subject.kind, **subject.facts(), "part": part}
        if args.shape:
            graph = subject.graphs[part]
            plan = Model(graph, subject.settings).explain(
                complete(outline(graph), dict(args.shape))
            )
        else:
            plan = subject.plan(part)
    if args.json:
        terminal.show_json({**facts, "parts": list(subject.graphs), **plan.to_dict()})
        return
    others = ", ".join(name for name in subject.graphs if name != part)
    terminal.show(
        f"{plan}\n\n{checkpoints.describe(facts | ({'other parts': others} if others else {}))}"
    )
    if args.rejected:
        terminal.show(f"\n{_rejections(plan)}")


def _show_plan(args: Namespace) -> None:
    settings, source = options.chosen_settings(args), options.chosen_model(args)
    with terminal.progress("compiling"):
        model = Model(source, settings)
        plan = model.explain(_call(args, model, source))
    if args.json:
        terminal.show_json(plan.to_dict())
        return
    terminal.show(str(plan))
    if plan.deferred:
        terminal.show("Give -i or --shape for the plan of a call.")
    elif plan.memory is None:
        terminal.show("memory: depends on the free axes, so give --shape or -i")
    if args.rejected:
        terminal.show(f"\n{_rejections(plan)}")


def _call(args: Namespace, model: Model, source: Source) -> Mapping[str, Any] | None:
    """Shapes, which take no memory, unless the plan could depend on more than those."""
    from trivet.cli.shapes import complete, outline

    plain = not model.explain().deferred and all(spec.kind == "tensor" for spec in model.inputs)
    if args.input or (args.shape and not plain):
        return feeds.gather(args, source)
    if args.shape:
        return complete(outline(source), dict(args.shape))
    fixed = all(isinstance(size, int) for spec in model.inputs for size in spec.shape or ())
    return {} if plain and fixed and not any(spec.optional for spec in model.inputs) else None


def _rejections(plan: Plan) -> str:
    rows = [
        (str(number), step.provider, rejection.provider, rejection.reason)
        for number, step in enumerate(plan.steps)
        for rejection in step.rejected
    ]
    header = ("step", "chosen", "rejected", "reason")
    return terminal.table([header, *rows]) if rows else "no provider was rejected"


def _show_stage(args: Namespace, subject: Subject | None) -> None:
    from trivet.api.stages import show_stage
    from trivet.targets.cpu import isas

    settings = options.chosen_settings(args)
    if args.input or args.shape or settings.target == "reference":
        raise InputError(
            "a stage shows compiled code, for all sizes of the inputs.\n"
            "Fix: with --stage, leave out -i, --shape and --target reference."
        )
    isa = isas.named(settings.isa) if settings.isa else isas.host()
    with terminal.progress("compiling"):
        source = options.chosen_model(args) if subject is None else subject.graphs[subject.part()]
        text = show_stage(source, args.stage, isa, settings.target)
    if args.json:
        terminal.show_json({"stage": args.stage, "isa": isa.name, "text": text})
    else:
        terminal.show(text)


def _stage(text: str) -> str:
    from trivet.api.stages import STAGES

    if text not in STAGES:
        raise ArgumentTypeError(f"{text!r} is not one of {', '.join(STAGES)}")
    return text
