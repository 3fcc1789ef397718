"""The classes that ONNX Runtime has in Python."""

from trivet.api.dropin.binding import IOBinding
from trivet.api.dropin.session import InferenceSession
from trivet.api.dropin.values import OrtValue

Session = InferenceSession
__all__ = ["IOBinding", "InferenceSession", "OrtValue", "Session"]
