"""`jit`, `trace` and the transforms: the way from a call with NumPy's arrays to compiled code."""
