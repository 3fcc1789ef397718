"""The HTTP server of `trivet serve`."""
