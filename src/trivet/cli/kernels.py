"""List the tier ladder and the providers of any machine, or verify the kernel library."""

from __future__ import annotations

import textwrap
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from trivet.api.settings import DEVICES, settings
from trivet.cli import options, terminal, verifying
from trivet.errors import InputError

if TYPE_CHECKING:
    from trivet.plan.providers import Isa, Provider, Tier

_GPUS = ("cuda", "webgpu")


def configure(parser: ArgumentParser) -> None:
    options.add_isa(parser)
    parser.add_argument(
        "--target", choices=("cpu", *DEVICES), help="list this target's tiers, or verify it alone"
    )
    parser.add_argument(
        "--verify", action="store_true", help="run the kernel library on every available target"
    )


def execute(args: Namespace) -> int:
    if args.isa and (args.verify or args.target in DEVICES):
        raise InputError(
            "--isa only chooses the CPU whose tiers are listed.\n"
            "Fix: leave it out. To verify with fewer instructions, set TRIVET_ISA."
        )
    if args.verify:
        return verifying.verify(args.target, args.json)
    first = _gpu_ladder(args.target) if args.target in DEVICES else _cpu_ladder(args.isa)
    more = {} if args.target or args.isa else {name: _gpu_ladder(name) for name in _GPUS}
    if args.json:
        terminal.show_json(first | ({"gpus": more} if more else {}))
    else:
        shown: set[str] = set()
        terminal.show("\n\n".join(_format_ladder(x, shown) for x in (first, *more.values())))
    return 0


def _cpu_ladder(asked: str | None) -> dict[str, Any]:
    from trivet.targets.cpu import isas
    from trivet.targets.cpu.tiers import TIERS

    name = settings("cpu", asked, None, None).isa
    return _describe_ladder(TIERS, isas.named(name) if name else isas.host())


def _gpu_ladder(target: str) -> dict[str, Any]:
    from trivet.targets.gpu.device import isa_of
    from trivet.targets.gpu.tiers import TIERS

    return _describe_ladder(TIERS, isa_of(target))


def _describe_ladder(tiers: Sequence[Tier], isa: Isa) -> dict[str, Any]:
    from trivet.plan.selection import ladder

    described = [_describe_tier(tier, isa) for tier in ladder(tiers, isa)]
    return {"isa": isa.name, "architecture": isa.architecture, "tiers": described}


def _format_ladder(ladder: dict[str, Any], shown: set[str]) -> str:
    """It leaves out the providers that are already `shown`, and adds its own to those."""
    tiers = ladder["tiers"]
    providers = [x for tier in tiers for x in tier["providers"] if x["name"] not in shown]
    shown.update(provider["name"] for provider in providers)
    rows = [(str(tier["precedence"]), tier["name"], _verdict(tier)) for tier in tiers]
    blocks = [
        "The tiers for {isa} on {architecture}, in the order that they are asked:".format(**ladder),
        terminal.table([("precedence", "tier", "applies"), *rows]),
        *map(_format_provider, providers),
    ]
    return "\n\n".join(blocks)


def _describe_tier(tier: Tier, isa: Isa) -> dict[str, Any]:
    return {
        "precedence": tier.precedence,
        "name": tier.name,
        "applies": tier.applies(isa),
        "missing": sorted(tier.features - isa.features),
        "providers": [_describe_provider(provider) for provider in tier.providers],
    }


def _describe_provider(provider: Provider) -> dict[str, Any]:
    from trivet.ir import dtypes

    return {
        "name": provider.name,
        "contracts": provider.contract_names,
        "features": sorted(provider.features),
        "dtypes": list(dtypes.names(provider.dtypes)),
        "weights": provider.weights,
        "scratch": provider.scratch,
        "alignment": provider.alignment,
        "fingerprint": provider.fingerprint,
    }


def _verdict(tier: dict[str, Any]) -> str:
    return "yes" if tier["applies"] else f"no, it needs {', '.join(tier['missing'])}"


def _format_provider(provider: dict[str, Any]) -> str:
    lines = [provider["name"]]
    for field, value in provider.items():
        if field != "name":
            text = (", ".join(value) or "none") if isinstance(value, list) else str(value)
            label = f"  {field:13}"
            lines += textwrap.wrap(text, 100, initial_indent=label, subsequent_indent=" " * 15)
    return "\n".join(lines)
