"""NumPy's functions on traced arrays, one module per family. Importing one fills the tables."""

from trivet.frontends.trace.functions import (
    arithmetic,
    creation,
    einsum,
    products,
    reductions,
    shapes,
)

__all__ = ["arithmetic", "creation", "einsum", "products", "reductions", "shapes"]
