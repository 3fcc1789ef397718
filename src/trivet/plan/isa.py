"""An instruction set. It stands alone, since a warm start must name one without the compiler."""

from typing import NamedTuple


class Isa(NamedTuple):
    """An architecture, and the features of it that code may use."""

    name: str
    architecture: str
    features: frozenset[str]
