"""The ONNX front end."""

from trivet.frontends.onnx.importer import import_model
from trivet.frontends.onnx.source import OnnxSource

__all__ = ["OnnxSource", "import_model"]
