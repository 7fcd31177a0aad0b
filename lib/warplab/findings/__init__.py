"""Observers: each watches the events of a launch for one kind of mistake, and never changes a result."""
