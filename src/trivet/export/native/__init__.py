"""A model as a C library: its executables as data, and entry points around the step loop."""
