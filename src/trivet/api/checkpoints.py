"""Compiles a family's graph over a checkpoint's weights."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trivet.api.model import Model

if TYPE_CHECKING:
    from trivet.api.compiler import Frontend
    from trivet.api.settings import Settings
    from trivet.frontends.checkpoints import Checkpoint


def compiled(checkpoint: Checkpoint, role: str, frontend: Frontend, settings: Settings) -> Model:
    """`role` spells out every option that changes the graph."""
    return Model(frontend, settings)
