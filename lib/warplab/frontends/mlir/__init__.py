"""Upstream MLIR. It runs in a process of its own, since bad input can abort it."""
