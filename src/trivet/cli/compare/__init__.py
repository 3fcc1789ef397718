"""Find the first node at which trivet and another engine part."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from trivet import ResourceError
from trivet.api.settings import Settings
from trivet.api.source import Source
from trivet.cli import feeds, options, terminal
from trivet.cli.compare.parting import Agrees, Comparison, Parting
from trivet.cli.differences import Difference, difference
from trivet.cli.engines.process import require


def configure(parser: ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument(
        "--against",
        choices=("reference", "onnxruntime"),
        default="reference",
        help="default: reference, the ops' NumPy definitions",
    )
    share = "as a share of a tensor's largest magnitude"
    parser.add_argument("--rtol", type=_tolerance, default=1e-3, help=f"{share} (default: 1e-3)")
    parser.add_argument("--atol", type=_tolerance, default=1e-6, help="on top (default: 1e-6)")
    options.add_inputs(parser)
    options.add_timeout(parser)
    options.add_settings(parser)


def execute(args: Namespace) -> int:
    settings, source = options.chosen_settings(args), Source(args.model, None, args.level)
    if args.against != "reference":
        require(args.against, source)
    inputs = feeds.gather(args, source)
    agrees = partial(Difference.within, rtol=args.rtol, atol=args.atol)
    with terminal.progress("comparing"):
        if source.is_tosa:
            from trivet.cli.compare.graphs import compare

            found = compare(source, inputs, settings, agrees, args.timeout)
        else:
            found = _compare_onnx(args, inputs, settings, agrees)
    ours, theirs, compared, parting = found
    outputs = {name: difference(ours[name], theirs[name]) for name in theirs}
    outputs_agree = all(map(agrees, outputs.values()))
    if args.json:
        terminal.show_json(
            {
                "against": args.against,
                "rtol": args.rtol,
                "atol": args.atol,
                "seeded": not args.input,
                "agree": outputs_agree and parting is None,
                "compared": compared,
                "outputs": _as_json(outputs),
                "first": parting and _parting_as_json(parting),
            }
        )
        return 0
    rows = _rows("model output", outputs)
    rows += [("model output", name, "not compared") for name in ours if name not in theirs]
    if parting is not None:
        terminal.show(f"trivet and {args.against} part at node {parting.node!r} ({parting.op}).")
        rows = [*_rows("its input", parting.inputs), *_rows("its output", parting.outputs), *rows]
    elif outputs_agree:
        terminal.show(f"trivet and {args.against} agree, at all {compared:,} values compared.")
    else:
        terminal.show("The nodes agree one by one, so the outputs part when an engine fuses them.")
    terminal.show(terminal.table(rows))
    if parting is not None:
        terminal.show(_verdict(parting))
    return 0


def _compare_onnx(
    args: Namespace, inputs: dict[str, Any], settings: Settings, agrees: Agrees
) -> Comparison:
    from trivet.cli.compare.pair import Pair
    from trivet.cli.compare.search import first_parting
    from trivet.frontends.onnx import OnnxSource, excerpts

    model = (source := OnnxSource(args.model)).read()
    try:
        with TemporaryDirectory(prefix="trivet-") as folder:
            excerpts.gather_external(model, source, Path(folder))
            pair = Pair(Path(folder), settings, args.against, args.timeout)
            outputs = pair.outputs(model, inputs)
            return Comparison(*outputs, *first_parting(pair, model, inputs, agrees))
    except OSError as error:
        raise ResourceError(
            f"a working copy of the model cannot be written: {error.strerror}.\n"
            f"Fix: set TMPDIR to a folder with room for it."
        ) from None


def _verdict(parting: Parting) -> str:
    if parting.inputs_equal:
        return "Its inputs were equal, so the difference is this node's own."
    if parting.alone is None:
        return "Its inputs still agreed, but were not equal."
    if parting.own:
        return f"Its inputs still agreed, and it parts on equal ones too: {parting.alone}."
    return "Its inputs still agreed, and on equal ones so does it: it magnifies earlier rounding."


def _rows(role: str, differences: dict[str, Difference]) -> list[tuple[str, str, str]]:
    return [(role, name, str(found)) for name, found in differences.items()]


def _as_json(differences: dict[str, Difference]) -> list[dict[str, Any]]:
    return [{"name": name, **found.to_dict()} for name, found in differences.items()]


def _parting_as_json(parting: Parting) -> dict[str, Any]:
    return {
        "node": parting.node,
        "op": parting.op,
        "inputs": _as_json(parting.inputs),
        "outputs": _as_json(parting.outputs),
        "inputs_equal": parting.inputs_equal,
        "own": parting.own,
        "alone": parting.alone and parting.alone.to_dict(),
    }


def _tolerance(text: str) -> float:
    if (number := options.real(text)) < 0:
        raise ArgumentTypeError(f"{text!r} is below 0")
    return number
