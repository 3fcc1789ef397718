"""The functions that C programs call, in kernel IR, for the architecture's oldest CPUs."""

from __future__ import annotations

from trivet.export.native.catalogue import Catalogue
from trivet.export.native.entries import arguments, calls, frames, lifetime, processor
from trivet.export.native.entries.routine import Routine
from trivet.export.native.store import Store
from trivet.kir.nodes import Kernel


def functions(catalogue: Catalogue, store: Store) -> list[Kernel]:
    made = []
    for module in (lifetime, processor, calls, arguments, frames):
        for build in module.FUNCTIONS:
            routine = Routine(build.__name__, build.__code__.co_argcount - 1, catalogue, store)
            build(routine, *routine.parameters)
            made.append(routine.finish())
    return made
