"""What a model says of itself, word for word: its metadata, and its inputs' declarations."""

from __future__ import annotations

from typing import NamedTuple


class Declaration(NamedTuple):
    type: str | None
    """As its format spells it, such as `seq(tensor(float))`. None if it is left open."""
    shape: tuple[int | str | None, ...] | None
    """A tensor's axes, each a size, a name or None."""


class Description(NamedTuple):
    inputs: dict[str, Declaration]
    outputs: dict[str, Declaration]
    producer: str
    domain: str
    version: int | None
    doc: str
    graph_name: str
    graph_doc: str
    properties: dict[str, str]
