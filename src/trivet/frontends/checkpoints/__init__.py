"""Checkpoints: a config, named tensors and the files beside them, whatever their format."""

from trivet.frontends.checkpoints.checkpoint import Checkpoint
from trivet.frontends.checkpoints.opening import opened

__all__ = ["Checkpoint", "opened"]
