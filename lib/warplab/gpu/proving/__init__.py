"""Proves that a launch's indices are in range, by running it once with intervals in place of all of its threads."""
