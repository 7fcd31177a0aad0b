"""The exercises of module 3."""
