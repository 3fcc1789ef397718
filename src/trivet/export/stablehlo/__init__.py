"""Writes a `Program` as StableHLO. It reads the public view alone, as any other back end would."""
