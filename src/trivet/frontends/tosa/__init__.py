"""Reads, validates and imports TOSA 1.0 graphs."""
