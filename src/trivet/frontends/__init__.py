"""Front ends: each reads one model format, and builds the same graph."""
