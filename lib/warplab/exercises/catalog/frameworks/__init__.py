"""The exercises of module 5."""
