"""NumPy's functions on traced arrays, one module per family. Importing one fills the tables."""

from trivet.frontends.trace.functions import (
    arithmetic,
    comparisons,
    creation,
    einsum,
    elementary,
    folds,
    numeric,
    products,
    reductions,
    shapes,
    statistics,
)

__all__ = [
    "arithmetic",
    "comparisons",
    "creation",
    "einsum",
    "elementary",
    "folds",
    "numeric",
    "products",
    "reductions",
    "shapes",
    "statistics",
]
