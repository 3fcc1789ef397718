"""Finds one model's variants in a cache folder.

An entry has three sections, each decoded when it is needed: the interface, the executable with the
places of its weights, and the plan.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from trivet.api.variant import Arrays, Compiled
from trivet.runtime.cache.blocks import open_block
from trivet.runtime.cache.decoding import decode
from trivet.runtime.cache.folder import SHIPPED, SPECIAL, USUAL, Folder, key_of

if TYPE_CHECKING:
    from trivet.plan.isa import Isa
    from trivet.runtime.arguments import Shapes
    from trivet.runtime.executable import Interface


class Shelf(NamedTuple):
    folder: Folder
    key: str

    def name(self, isa: Isa, *detail: str) -> str:
        return ".".join([self.key, isa.name, *detail])

    def is_shipped(self, isa: Isa) -> bool:
        """Whether `trivet compile` chose this instruction set for whoever uses the folder."""
        return self.folder.read(self.name(isa, SHIPPED)) is not None

    def usual(self, isa: Isa) -> Compiled | None:
        sections = self.folder.read(self.name(isa, USUAL))
        return self._opened(decode(sections[0]), *sections[1:]) if sections else None

    def special_name(self, isa: Isa, interface: Interface) -> str:
        """It tells which inputs are pinned, and to what. The fingerprint has graph and guards."""
        pinned = interface.pinned
        inputs = key_of(ascii(interface.ranks), ascii([*pinned]))
        graph = key_of(interface.fingerprint)
        return self.name(isa, inputs, _values(pinned, pinned), graph, SPECIAL)

    def specialized(self, isa: Isa, shapes: Shapes, arrays: Arrays) -> Iterator[Compiled]:
        """Those that may suit a call. Only their guards can tell.

        There may be thousands, for other values of the same inputs, of which just one is read.
        """
        wanted: dict[str, str] = {}
        for name in self.folder.names(self.name(isa, "")):
            if name.count(".") != 5 or not name.endswith(SPECIAL):
                continue
            inputs, values = name.split(".")[2:4]
            if wanted.get(inputs, values) == values and (sections := self.folder.read(name)):
                interface = decode(sections[0])
                wanted[inputs] = _values(interface.pinned, arrays)
                if interface.takes(shapes, arrays):
                    yield from filter(None, [self._opened(interface, *sections[1:])])

    def _opened(self, interface: Interface, code: bytes, plan: bytes) -> Compiled | None:
        executable, places = decode(code)
        for name, spans in places.items():
            if (block := open_block(self.folder, name)) is None:
                return None
            for register, offset, size in spans:
                executable.constants[register] = block[offset : offset + size]
        return Compiled(interface, partial(decode, plan), executable)


def _values(names: Iterable[str], arrays: Arrays) -> str:
    given = (arrays[name] for name in names if name in arrays)
    return key_of(*(f"{array.shape} {array.tobytes().hex()}" for array in given))
