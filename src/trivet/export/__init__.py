"""Ahead-of-time output: a model as files that need no trivet to run."""
