"""The exercises of module 1."""
