"""Builds a graph by running NumPy code on arrays that stand for its values."""

from trivet.frontends.trace import dispatch, functions, indexing, namespace, operands

__all__ = ["dispatch", "functions", "indexing", "namespace", "operands"]
