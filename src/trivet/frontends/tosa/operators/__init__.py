"""Each operator, as a short function over the builder. They run on validated graphs alone."""

from trivet.frontends.tosa.operators import elementwise, layout, scaling, tensor  # noqa: F401
from trivet.frontends.tosa.operators.step import LOWERINGS, Step

__all__ = ["LOWERINGS", "Step"]
