"""ONNX Runtime's Python interface over trivet. `shim/` holds a package that goes by its name."""
