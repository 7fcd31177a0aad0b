"""Triton's own compiler, over a driver of ours. Only `session` may be imported before Triton is."""
