"""The exercises of module 2."""
