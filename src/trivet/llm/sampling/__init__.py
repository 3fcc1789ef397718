"""Chooses each token from the model's logits, with the same bits on any machine."""

from trivet.llm.sampling.options import Sampling
from trivet.llm.sampling.sampler import Choice, Sampler

__all__ = ["Choice", "Sampler", "Sampling"]
