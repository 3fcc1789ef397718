"""List the tier ladder and the providers of any machine."""

from __future__ import annotations

import textwrap
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from trivet.api.settings import settings
from trivet.cli import options, terminal

if TYPE_CHECKING:
    from trivet.plan.providers import Isa, Provider, Tier


def configure(parser: ArgumentParser) -> None:
    options.add_isa(parser)


def execute(args: Namespace) -> int:
    from trivet.plan.selection import ladder
    from trivet.targets.cpu import isas
    from trivet.targets.cpu.tiers import TIERS

    name = settings("cpu", args.isa, None, None).isa
    isa = isas.named(name) if name else isas.host()
    tiers = [_describe_tier(tier, isa) for tier in ladder(TIERS, isa)]
    if args.json:
        terminal.show_json({"isa": isa.name, "architecture": isa.architecture, "tiers": tiers})
        return 0
    rows = [(str(tier["precedence"]), tier["name"], _verdict(tier)) for tier in tiers]
    blocks = [
        f"The tiers for {isa.name} on {isa.architecture}, in the order that they are asked:",
        terminal.table([("precedence", "tier", "applies"), *rows]),
        *(_format_provider(provider) for tier in tiers for provider in tier["providers"]),
    ]
    terminal.show("\n\n".join(blocks))
    return 0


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
