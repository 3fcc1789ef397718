"""The disk cache. It is disposable: whatever is missing, stale or damaged is made again.

What only a cold start needs, which is all that writes, is in modules that a warm one leaves alone.
"""
