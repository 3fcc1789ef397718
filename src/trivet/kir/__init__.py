"""Kernel IR: what a provider builds, and what an emitter or the interpreter takes."""
