"""The exercises of module 4."""
