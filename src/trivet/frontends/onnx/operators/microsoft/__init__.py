"""ONNX Runtime's own operators, as its optimizers and quantizers write them into models.

The onnx package has no schemas for them, so each function checks its own operands.
"""

from functools import partial

from trivet.frontends.onnx.registry import operator

contributed = partial(operator, domain="com.microsoft")
