"""ONNX's operators as functions over the builder, one module per family."""

from trivet.frontends.onnx.operators import arithmetic, layers, reductions, shapes, windows

__all__ = ["arithmetic", "layers", "reductions", "shapes", "windows"]
