"""Derivatives and vectorization. Each replays a graph in the open one, by its contracts' rules.

The rules of ops that hold graphs are the transforms themselves, so they are here too.
"""
