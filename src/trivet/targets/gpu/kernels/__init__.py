"""Kernels for many lanes. They give the bits of the generic providers."""
