"""A tensor compiler and inference runtime."""
