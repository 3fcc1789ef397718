"""The functions of host steps. `trivet.ops.host` says what they take and give."""
