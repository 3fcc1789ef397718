"""`np.linalg`. What factors a matrix is an extension that calls LAPACK through NumPy."""

from trivet.frontends.trace.functions.linalg import factors, norms, systems

__all__ = ["factors", "norms", "systems"]
