"""Checkpoints: a config, named tensors and the files beside them, whatever their format."""

from trivet.frontends.checkpoints.checkpoint import Checkpoint
from trivet.frontends.checkpoints.opening import opened
from trivet.frontends.checkpoints.places import Place, located

__all__ = ["Checkpoint", "Place", "located", "opened"]
