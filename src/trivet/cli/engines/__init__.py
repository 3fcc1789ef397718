"""Runs trivet and its peers, each in a process of its own."""
