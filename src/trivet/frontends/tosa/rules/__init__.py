"""What the specification asks of each operator: its operands, its types and its conditions."""

from trivet.frontends.tosa.rules import control, elementwise, layout, scaling, tensor  # noqa: F401
from trivet.frontends.tosa.rules.rule import RULES

__all__ = ["RULES"]
