"""Builds a graph by running NumPy code on arrays that stand for its values."""

from trivet.frontends.trace import array, dispatch, functions, indexing, namespace, operands, views

__all__ = ["array", "dispatch", "functions", "indexing", "namespace", "operands", "views"]
