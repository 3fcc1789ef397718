"""A kernel while a user builds it: which blocks are open, and which line made each statement."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from trivet.kernel.misuse import Place, misuse
from trivet.kir.builder import KernelBuilder
from trivet.kir.nodes import Statement

_DEEPEST = 32
"""Of nested blocks. WGSL allows 127 levels, and the compiler adds some of its own."""


@dataclass
class Scope:
    """A block. What is made in it can be used while it is open."""

    opened: Place
    is_open: bool = True


class Draft(KernelBuilder):
    def __init__(self, name: str, lanes: int) -> None:
        super().__init__(name, lanes=lanes)
        self.places: list[tuple[Statement, Place]] = []
        self.scopes = [Scope(Place.here())]
        self.ended: str | None = None
        """Why nothing more can be added, if that is so."""
        self.follows_when = False

    def append(self, statement: Statement) -> None:
        self.check_open()
        self.follows_when = False
        self.places.append((statement, Place.here()))
        super().append(statement)

    def check_open(self) -> None:
        if self.ended:
            raise misuse(f"kernel {self.name!r} {self.ended}", "start again with a new Builder")

    @contextmanager
    def nested(self, place: Place) -> Iterator[None]:
        if len(self.scopes) > _DEEPEST:
            raise misuse(f"blocks are nested over {_DEEPEST} deep", "join conditions with &")
        self.scopes.append(Scope(place))
        self.follows_when = False
        yield
        self.follows_when = False
        self.scopes.pop().is_open = False
