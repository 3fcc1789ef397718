"""Compiles a family's graph over a checkpoint's weights, or finds it in the disk cache."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from trivet.api.model import Model
from trivet.api.origin import Origin
from trivet.runtime.cache.folder import chosen_folder, key_of

if TYPE_CHECKING:
    from trivet.api.compiler import Frontend
    from trivet.api.settings import Settings
    from trivet.frontends.checkpoints import Checkpoint
    from trivet.ir.graph import Module
    from trivet.ir.sizes import Sizes


def compiled(
    checkpoint: Checkpoint | None, role: str, frontend: Frontend, settings: Settings
) -> Model:
    """`role` spells out every option that changes the graph. A warm start calls no `frontend`."""
    return Model(Role(checkpoint, role, frontend), settings)


class Role(Origin):
    """One of the graphs that can be built from a checkpoint, or one that has no weights."""

    def __init__(self, checkpoint: Checkpoint | None, role: str, frontend: Frontend) -> None:
        self._checkpoint, self._role, self._frontend = checkpoint, role, frontend
        self._digest = key_of(checkpoint.digest if checkpoint else "", role)
        self._use(chosen_folder(), self._digest)

    def __call__(self, sizes: Sizes) -> Module:
        return replace(self._frontend(sizes), digest=self._digest)

    def confirm(self) -> None:
        if self._checkpoint is not None:
            self._checkpoint.confirm()

    def __reduce__(self) -> tuple[Any, ...]:
        return Role, (self._checkpoint, self._role, self._frontend)
