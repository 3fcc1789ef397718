"""Runs executables. It needs NumPy alone: no compiler, and no model format."""
