"""The graph: dtypes, symbolic dims, values, and how graphs are built, printed and checked."""
