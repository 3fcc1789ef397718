"""Write a cache that other users and machines can run from, with no compiler."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace

from trivet.api.settings import settings
from trivet.api.source import Source
from trivet.cli import feeds, options, terminal
from trivet.targets.cpu import isas


def configure(parser: ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        type=_folder,
        metavar="DIR",
        help="the folder to add it to, for TRIVET_CACHE",
    )
    parser.add_argument(
        "--isa",
        metavar="ISA,...",
        help="instruction sets of any architecture, such as avx2,avx512 (default: this machine's)",
    )
    options.add_examples(parser)


def execute(args: Namespace) -> int:
    from trivet.api.shipping import ship, shipped_folder
    from trivet.runtime.cache import upkeep

    chosen = settings("cpu", None, None, None)
    names = [name.strip() for name in (args.isa or chosen.isa or isas.host().name).split(",")]
    wanted = [isas.named(name) for name in dict.fromkeys(names)]
    folder = shipped_folder(args.output)
    source = Source(args.model, folder, args.level)
    calls = [args] if args.input or args.shape else []
    calls += [Namespace(input=[file]) for file in args.example]
    examples = [feeds.gather(call, source) for call in calls]
    with terminal.progress("compiling"):
        interface, variants = ship(source, wanted, examples, chosen.threads)
    size = sum(item.size for item in upkeep.items(folder))
    names = [isa.name for isa in wanted]
    if args.json:
        report = {"folder": str(folder.path), "isas": names, "variants": variants, "bytes": size}
        terminal.show_json({**report, "fingerprint": interface.fingerprint})
    else:
        terminal.show(
            f"Wrote {variants} variant{'s' * (variants != 1)} for {' and '.join(names)}. "
            f"{str(folder.path)!r} has {size:,} bytes: point TRIVET_CACHE at it."
        )
    return 0


def _folder(text: str) -> str:
    if not text.strip():
        raise ArgumentTypeError("a folder must have a name")
    return text
