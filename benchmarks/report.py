"""What every section is given, and how it writes its findings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.models import Case

NAMES = {"trivet": "trivet", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}


@dataclass(frozen=True)
class Setup:
    zoo: Sequence[Case]
    others: Sequence[Case]
    peers: Sequence[str]
    threads: int
    rounds: int


def row(*cells: object) -> str:
    return "| " + " | ".join(str(cell).replace("|", r"\|") for cell in cells) + " |"


def header(*titles: str) -> str:
    return f"{row(*titles)}\n{row(*['---'] * len(titles))}"


def digits(number: float) -> str:
    """Three significant ones, with no exponent."""
    return f"{number:.0f}" if number >= 100 else f"{number:#.3g}".rstrip(".")
