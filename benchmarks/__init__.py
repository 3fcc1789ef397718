"""Measures every figure in docs/performance.md. See README.md beside this file."""
