"""NumPy's functions on traced arrays, one module per family. Importing one fills the tables."""

from trivet.frontends.trace.functions import arithmetic, creation, products, reductions, shapes

__all__ = ["arithmetic", "creation", "products", "reductions", "shapes"]
